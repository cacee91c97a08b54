"""PostgreSQL refuses overlapping claims on a GPU. For SQLite, see `reservations.config.schema`."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def add_constraint(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute("CREATE EXTENSION IF NOT EXISTS btree_gist")
        editor.execute(
            "ALTER TABLE reservations_claim ADD CONSTRAINT claim_no_overlap "
            "EXCLUDE USING gist (gpu_id WITH =, tstzrange(starts_at, ends_at) WITH &&, "
            "(CASE WHEN is_share THEN 0 ELSE id END) WITH <>)"  # only two shares are equal in this
        )


def drop_constraint(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute("ALTER TABLE reservations_claim DROP CONSTRAINT claim_no_overlap")


class Migration(migrations.Migration):
    dependencies = [("reservations", "0001_initial")]
    operations = [migrations.RunPython(add_constraint, drop_constraint)]
