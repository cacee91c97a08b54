"""The layout of a backup's folder.

- `manifest.json` lists the rest.
- `secret-key` holds the site's key, unless the key is a setting.
- `files/` is a copy of the stored files, from the data folder or from S3.
- `tables/NAME.jsonl.gz` has a line for each row of a table, with its values in the order of the manifest's columns.
"""

import hashlib
from pathlib import Path

import msgspec
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model

from gputide.core.units import counted, describe_bytes

FORMAT = 1
MANIFEST_FILE = "manifest.json"
KEY_FILE = "secret-key"
FILES_FOLDER = "files"

Migration = tuple[str, str]
"""An app's label and the name of one of its migrations."""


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
    """The size of each file in bytes, by its name."""
    key_digest: str

    def __str__(self) -> str:
        row_count = sum(table.rows for table in self.tables.values())
        total_bytes = sum(self.files.values())
        return f"{counted(row_count, 'row')} and {counted(len(self.files), 'file')} of {describe_bytes(total_bytes)}"


def table_path(folder: Path, name: str) -> Path:
    return folder / "tables" / f"{name}.jsonl.gz"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_digest(key: str) -> str:
    """Return a digest that tells whether two keys are the same, and from which the key is hard to guess."""
    return hashlib.scrypt(key.encode(), salt=b"gputide.backup", n=2**14, r=8, p=1, dklen=8).hex()


def models_at(migrations: list[Migration]) -> dict[str, type[Model]]:
    """Return the models as they were after these migrations, by table.

    This is how a later release can read the tables of an earlier one as they are.
    """
    apps = MigrationLoader(connection).project_state(migrations).apps
    models = apps.get_models(include_auto_created=True)
    return {model._meta.db_table: model for model in models if not model._meta.proxy}
