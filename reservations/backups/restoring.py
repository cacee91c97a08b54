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
from reservations.backups import layout
from reservations.config import environment
from reservations.config.schema import migrate_once, migrating
from reservations.models import User
from reservations.services.base import bulk_writes

_ROWS_AT_ONCE = 1000


def restore(folder: Path, warn: Callable[[str], None]) -> layout.Manifest:
    """Into the tables of the release that made it, which are then migrated. One that fails can be tried again."""
    with migrating():
        executor = MigrationExecutor(connection)
        manifest = _read(folder, known=set(executor.loader.graph.nodes))
        _require_unused(set(executor.loader.applied_migrations), manifest)
        executor.migrate(list(dict(sorted(manifest.migrations)).items()))  # each app's last
        try:
            _copy_files(folder, manifest)
            _adopt_key(folder, manifest, warn)
        except OSError as error:
            raise GputideError(f"The files cannot be copied to {settings.DATA_DIR}: {error.strerror}.") from None
        _load(folder, manifest)
    migrate_once()
    return manifest


def _read(folder: Path, known: set[layout.Migration]) -> layout.Manifest:
    try:
        manifest = msgspec.json.decode((folder / layout.MANIFEST).read_bytes(), type=layout.Manifest)
        if manifest.format > layout.FORMAT or not known >= set(manifest.migrations):
            raise GputideError(
                f"This backup was made by gputide {manifest.version}. Restore it with that or a later one."
            )
        tables = layout.models_at(manifest.migrations).keys()
        damaged = [
            *(tables ^ manifest.tables.keys()),
            *(
                name
                for name, table in manifest.tables.items()
                if layout.digest(layout.table_path(folder, name)) != table.sha256
            ),
            *(
                name
                for name, size in manifest.files.items()
                if (folder / layout.FILES / clean_path(name)).stat().st_size != size
            ),
        ]
    except OSError as error:
        raise GputideError(f"{folder} is not a whole backup. {error.filename}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GputideError(f"{folder / layout.MANIFEST} cannot be read: {error}") from None
    if damaged:
        raise GputideError(f"The backup is damaged: {damaged[0]} is not as it was saved.")
    return manifest


def _require_unused(applied: set[layout.Migration], manifest: layout.Manifest) -> None:
    if User._meta.db_table in connection.introspection.table_names() and User.objects.exists():
        raise GputideError("This site has accounts already, which would be lost. Restore into a new database.")
    if not applied <= set(manifest.migrations):
        raise GputideError("A later release has set this database up. Restore into one that no server has used yet.")


def _copy_files(folder: Path, manifest: layout.Manifest) -> None:
    for name, size in manifest.files.items():
        target = Path(settings.MEDIA_ROOT, clean_path(name))
        if not (target.exists() and target.stat().st_size >= size):  # as after a move that keeps the data folder
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / layout.FILES / name, target)


def _adopt_key(folder: Path, manifest: layout.Manifest, warn: Callable[[str], None]) -> None:
    if layout.key_digest(settings.SECRET_KEY) == manifest.key_digest:
        return
    if environment.text("SECRET_KEY") or not (folder / layout.KEY).exists():
        warn("This site's key is not the backup's. Set GPUTIDE_SECRET_KEY to that one, or tasks' secrets are lost.")
        return
    own = settings.DATA_DIR / layout.KEY
    shutil.copy(own, own.with_name(f"{layout.KEY}.before-{manifest.key_digest}"))
    own.write_text((folder / layout.KEY).read_text())


@transaction.atomic
def _load(folder: Path, manifest: layout.Manifest) -> None:
    models = layout.models_at(manifest.migrations)
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), list(models)))
    for name, table in manifest.tables.items():
        _insert(models[name], table.columns, layout.table_path(folder, name))
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list(models.values())):
            cursor.execute(statement)


def _insert(model: type[Model], columns: list[str], path: Path) -> None:
    """With SQL, since saving a model would set some of its dates to now."""
    database, by_name = connections[DEFAULT_DB_ALIAS], {field.attname: field for field in model._meta.concrete_fields}
    fields, quote = [by_name[name] for name in columns], database.ops.quote_name

    def prepared(line: bytes) -> list[Any]:
        pairs = zip(fields, msgspec.json.decode(line), strict=True)
        return [field.get_db_prep_save(field.to_python(value), database) for field, value in pairs]

    with gzip.open(path) as file:
        while rows := list(map(prepared, islice(file, _ROWS_AT_ONCE))):
            bulk_writes.insert_values(quote(model._meta.db_table), [quote(str(field.column)) for field in fields], rows)
