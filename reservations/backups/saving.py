import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from django.conf import settings
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

from gputide import __version__
from gputide.core.errors import GputideError
from reservations.backups import layout
from reservations.config import environment

_ROWS_AT_ONCE = 200


def save(folder: Path) -> layout.Manifest:
    """The folder gets its name only once it is whole."""
    if os.path.lexists(folder):
        raise GputideError(f"{folder} exists already. Name a new folder.")
    if folder.resolve().is_relative_to(Path(settings.MEDIA_ROOT).resolve()):
        raise GputideError(f"{folder} is among the files that it would copy.")
    if not MigrationRecorder(connection).applied_migrations():
        raise GputideError("The database is empty. Give this command the server's GPUTIDE_ settings.")
    try:
        with tempfile.TemporaryDirectory(prefix=f"{folder.name}.partial-", dir=folder.parent) as draft:
            manifest = _fill(Path(draft))
            os.sync()
            Path(draft).rename(folder)
    except OSError as error:
        raise GputideError(f"The backup cannot be written to {folder}: {error.strerror}.") from None
    return manifest


def _fill(folder: Path) -> layout.Manifest:
    # Files only come, grow and go. A copy before the snapshot has those that go, and one after it has the rest.
    files = _copy_files(folder / layout.FILES, {})
    with _snapshot():
        migrations = sorted(MigrationRecorder(connection).applied_migrations())
        files = _copy_files(folder / layout.FILES, files)
        tables = {
            name: _dump(model, layout.table_path(folder, name)) for name, model in layout.models_at(migrations).items()
        }
    if not environment.text("SECRET_KEY"):
        (folder / layout.KEY).write_text(settings.SECRET_KEY)
    manifest = layout.Manifest(
        layout.FORMAT, __version__, migrations, tables, files, layout.key_digest(settings.SECRET_KEY)
    )
    (folder / layout.MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return manifest


@contextmanager
def _snapshot() -> Iterator[None]:
    """One view of the database, which holds no writer up."""
    if connection.vendor == "sqlite":
        connection.transaction_mode = "DEFERRED"  # type: ignore[attr-defined]
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def _copy_files(target: Path, copied: dict[str, int]) -> dict[str, int]:
    source, copied = Path(settings.MEDIA_ROOT), copied.copy()
    for path in source.rglob("*"):
        name = str(path.relative_to(source))
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_size != copied.get(name):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                copied[name] = Path(shutil.copyfile(path, target / name)).stat().st_size
    return copied


def _dump(model: type[Model], path: Path) -> layout.Table:
    columns, count = [field.attname for field in model._meta.concrete_fields], 0
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "wb", compresslevel=3) as file:
        for row in model._base_manager.order_by().values_list(*columns).iterator(_ROWS_AT_ONCE):
            file.write(msgspec.json.encode(row) + b"\n")
            count += 1
    return layout.Table(columns, count, layout.digest(path))
