"""Saving a backup of a site, which may be running meanwhile."""

import gzip
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import msgspec
from django.conf import settings
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

from gputide import __version__
from gputide.core.errors import GputideError
from reservations.backups import layout, stored_files
from reservations.config import environment
from reservations.models import ReadLease
from reservations.services.store.readers import Reader

_ROWS_AT_ONCE = 200
_LONGEST_READ = timedelta(hours=6)


def save(folder: Path) -> layout.Manifest:
    """Write a backup to a new folder. The folder gets its name only once the backup is whole."""
    if os.path.lexists(folder):
        raise GputideError(f"{folder} exists already. Name a new folder.")
    if folder.resolve().is_relative_to(Path(settings.MEDIA_ROOT).resolve()):
        raise GputideError(f"{folder} is among the files that it would copy.")
    if not MigrationRecorder(connection).applied_migrations():
        raise GputideError("The database is empty. Give this command the server's GPUTIDE_ settings.")
    try:
        with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=folder.parent) as draft:
            manifest = _write_backup(Path(draft))
            os.sync()
            Path(draft).rename(folder)
    except OSError as error:
        raise GputideError(f"The backup cannot be written to {folder}: {error.strerror}.") from None
    return manifest


def _write_backup(folder: Path) -> layout.Manifest:
    files_folder = folder / layout.FILES_FOLDER
    with _keeping_stored_files(files_folder) as (file_sizes, renew):
        with _consistent_read():
            migrations = sorted(MigrationRecorder(connection).applied_migrations())
            models = layout.models_at(migrations)
            tables = {name: _dump_table(model, layout.table_path(folder, name)) for name, model in models.items()}
        file_sizes = stored_files.copy_to_folder(files_folder, already_copied=file_sizes, after_each=renew)
    if not environment.text("SECRET_KEY"):
        (folder / layout.KEY_FILE).write_text(settings.SECRET_KEY)
    manifest = layout.Manifest(
        format=layout.FORMAT,
        version=__version__,
        migrations=migrations,
        tables=tables,
        files=file_sizes,
        key_digest=layout.key_digest(settings.SECRET_KEY),
    )
    (folder / layout.MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
    return manifest


@contextmanager
def _keeping_stored_files(files_folder: Path) -> Iterator[tuple[dict[str, int], Callable[[], None]]]:
    """See that no file which the rows name is deleted before it is copied.

    Yield the sizes of any files that are copied already, and a function to call now and then.
    """
    if ReadLease._meta.db_table in connection.introspection.table_names():
        with Reader(user_id=None, lifetime=_LONGEST_READ) as reader:
            yield {}, reader.renew_if_due
    else:  # The server of an earlier release cannot be asked to wait, so its files are also copied beforehand.
        yield stored_files.copy_to_folder(files_folder, already_copied={}, after_each=lambda: None), lambda: None


@contextmanager
def _consistent_read() -> Iterator[None]:
    """Make every query see the database as it was at the first one, without holding up any writer."""
    if connection.vendor == "sqlite":
        # The usual mode, IMMEDIATE, would take the write lock.
        connection.transaction_mode = "DEFERRED"  # type: ignore[attr-defined]
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def _dump_table(model: type[Model], path: Path) -> layout.Table:
    columns = [field.attname for field in model._meta.concrete_fields]
    rows = model._base_manager.order_by().values_list(*columns)
    if model._meta.db_table == ReadLease._meta.db_table:
        rows = rows.none()  # Nothing is being read on the site that is restored.
    row_count = 0
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "wb", compresslevel=3) as file:
        for row in rows.iterator(_ROWS_AT_ONCE):
            file.write(msgspec.json.encode(row) + b"\n")
            row_count += 1
    return layout.Table(columns=columns, rows=row_count, sha256=layout.file_digest(path))
