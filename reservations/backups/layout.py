"""A backup's folder.

`manifest.json`, `secret-key` unless the key is a setting, `files/` as in the data folder, and for each table
`tables/NAME.jsonl.gz`, with a row on each line as a list of the manifest's columns.
"""

import hashlib
from pathlib import Path

import msgspec
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model

from gputide.core.units import counted, describe_bytes

FORMAT = 1
MANIFEST, KEY, FILES = "manifest.json", "secret-key", "files"

Migration = tuple[str, str]


class Table(msgspec.Struct):
    columns: list[str]
    rows: int
    sha256: str


class Manifest(msgspec.Struct):
    format: int
    version: str
    migrations: list[Migration]
    tables: dict[str, Table]
    files: dict[str, int]
    """Their sizes."""
    key_digest: str

    def __str__(self) -> str:
        rows, size = sum(table.rows for table in self.tables.values()), describe_bytes(sum(self.files.values()))
        return f"{counted(rows, 'row')} and {counted(len(self.files), 'file')} of {size}"


def table_path(folder: Path, name: str) -> Path:
    return folder / "tables" / f"{name}.jsonl.gz"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_digest(key: str) -> str:
    return hashlib.scrypt(key.encode(), salt=b"gputide.backup", n=2**14, r=8, p=1, dklen=8).hex()


def models_at(migrations: list[Migration]) -> dict[str, type[Model]]:
    """By table, as they were after those migrations. So a later release reads an earlier one's tables as they are."""
    apps = MigrationLoader(connection).project_state(migrations).apps
    return {
        model._meta.db_table: model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy
    }
