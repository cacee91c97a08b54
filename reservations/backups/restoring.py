"""Restoring a backup into a site that has not been used yet."""

import gzip
import shutil
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings
from django.core.management.color import no_style
from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Model

from gputide.core.errors import GputideError
from gputide.core.paths import clean_path
from reservations.backups import layout, stored_files
from reservations.config import environment
from reservations.config.schema import migrate_once, migration_lock
from reservations.models import User
from reservations.services.base import bulk_writes

_ROWS_AT_ONCE = 1000


def restore(folder: Path, warn: Callable[[str], None]) -> layout.Manifest:
    """Load a backup into the tables of the release that made it, and then migrate them.

    A restore that fails can be tried again.
    """
    with migration_lock():
        executor = MigrationExecutor(connection)
        manifest = _verify_backup(folder, known_migrations=set(executor.loader.graph.nodes))
        _require_unused_database(set(executor.loader.applied_migrations), manifest)
        executor.migrate(_last_of_each_app(manifest.migrations))
        try:
            stored_files.copy_from_folder(folder / layout.FILES_FOLDER, manifest.files)
            _adopt_key(folder, manifest, warn)
        except OSError as error:
            raise GputideError(f"The files cannot be copied to {settings.DATA_DIR}: {error.strerror}.") from None
        _load_tables(folder, manifest)
    migrate_once()
    return manifest


def _verify_backup(folder: Path, known_migrations: set[layout.Migration]) -> layout.Manifest:
    """Check that a backup is whole and that this release can read it, and return its manifest."""
    manifest_path = folder / layout.MANIFEST_FILE
    try:
        manifest = msgspec.json.decode(manifest_path.read_bytes(), type=layout.Manifest)
        if manifest.format > layout.FORMAT or not known_migrations.issuperset(manifest.migrations):
            raise GputideError(
                f"This backup was made by gputide {manifest.version}. Restore it with that or a later one."
            )
        damaged = _find_damage(folder, manifest)
    except OSError as error:
        raise GputideError(f"{folder} is not a whole backup. {error.filename}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GputideError(f"{manifest_path} cannot be read: {error}") from None
    if damaged:
        raise GputideError(f"The backup is damaged: {damaged[0]} is not as it was saved.")
    return manifest


def _find_damage(folder: Path, manifest: layout.Manifest) -> list[str]:
    """Return the names of the tables and the files that are not as they were saved."""
    expected_tables = set(layout.models_at(manifest.migrations))
    damaged = list(expected_tables.symmetric_difference(manifest.tables))
    for name, table in manifest.tables.items():
        if layout.file_digest(layout.table_path(folder, name)) != table.sha256:
            damaged.append(name)
    for name, size_bytes in manifest.files.items():
        path = folder / layout.FILES_FOLDER / clean_path(name)
        if path.stat().st_size != size_bytes:
            damaged.append(name)
    return damaged


def _require_unused_database(applied_migrations: set[layout.Migration], manifest: layout.Manifest) -> None:
    if User._meta.db_table in connection.introspection.table_names() and User.objects.exists():
        raise GputideError("This site has accounts already, which would be lost. Restore into a new database.")
    if not applied_migrations.issubset(manifest.migrations):
        raise GputideError("A later release has set this database up. Restore into one that no server has used yet.")


def _last_of_each_app(migrations: list[layout.Migration]) -> list[layout.Migration]:
    last_by_app = dict(sorted(migrations))  # An app's later migration replaces its earlier one.
    return list(last_by_app.items())


def _adopt_key(folder: Path, manifest: layout.Manifest, warn: Callable[[str], None]) -> None:
    """Give the site the backup's secret key, and keep a copy of the key that it had. Warn if that cannot be done."""
    if layout.key_digest(settings.SECRET_KEY) == manifest.key_digest:
        return
    backup_key_file = folder / layout.KEY_FILE
    if environment.text("SECRET_KEY") or not backup_key_file.exists():
        warn("This site's key is not the backup's. Set GPUTIDE_SECRET_KEY to that one, or tasks' secrets are lost.")
        return
    site_key_file = settings.DATA_DIR / layout.KEY_FILE
    shutil.copy(site_key_file, site_key_file.with_name(f"{layout.KEY_FILE}.before-{manifest.key_digest}"))
    site_key_file.write_text(backup_key_file.read_text())


@transaction.atomic
def _load_tables(folder: Path, manifest: layout.Manifest) -> None:
    models = layout.models_at(manifest.migrations)
    flush_statements = connection.ops.sql_flush(no_style(), list(models))
    connection.ops.execute_sql_flush(flush_statements)
    for name, table in manifest.tables.items():
        _insert_rows(models[name], table.columns, layout.table_path(folder, name))
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list(models.values())):
            cursor.execute(statement)


def _insert_rows(model: type[Model], columns: list[str], path: Path) -> None:
    """Insert a table's rows with SQL. Saving them as models would set some of their dates to now."""
    database = connections[DEFAULT_DB_ALIAS]
    field_by_name = {field.attname: field for field in model._meta.concrete_fields}
    fields = [field_by_name[name] for name in columns]
    quoted_table = database.ops.quote_name(model._meta.db_table)
    quoted_columns = [database.ops.quote_name(str(field.column)) for field in fields]

    def database_values(line: bytes) -> list[Any]:
        pairs = zip(fields, msgspec.json.decode(line), strict=True)
        return [field.get_db_prep_save(field.to_python(value), database) for field, value in pairs]

    with gzip.open(path) as file:
        while lines := list(islice(file, _ROWS_AT_ONCE)):
            rows = [database_values(line) for line in lines]
            bulk_writes.insert_values(quoted_table, quoted_columns, rows)
