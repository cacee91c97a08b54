"""Copying the stored files into a backup and out of it, whether they are in the data folder or in S3."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.files import File
from django.core.files.storage import Storage, storages

from gputide.core.paths import clean_path
from reservations.services.store import packs


def copy_to_folder(folder: Path, already_copied: Mapping[str, int], after_each: Callable[[], None]) -> dict[str, int]:
    """Copy the stored files that are new or have grown, and return the sizes of all the copies so far, by name."""
    sizes = dict(already_copied)
    for storage, name in _list_stored_files():
        with suppress(FileNotFoundError):
            if name not in sizes or storage.size(name) != sizes[name]:
                target = folder / clean_path(name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with packs.open_pack(name) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                sizes[name] = target.stat().st_size
        after_each()
    return sizes


def copy_from_folder(folder: Path, sizes: Mapping[str, int]) -> None:
    for name, size_bytes in sizes.items():
        with (folder / clean_path(name)).open("rb") as source, packs.reporting_outage():
            storage = packs.storage_of(name)
            if storage.exists(name):
                if storage.size(name) >= size_bytes:
                    continue  # A move to another database may have kept the files.
                storage.delete(name)
            storage.save(name, File(source))


def _list_stored_files() -> Iterator[tuple[Storage, str]]:
    """A bucket may have other things too, so only the folders that gputide writes to are listed there."""
    yield from _walk(storages["data_folder"], "")
    if settings.FILES_URL:
        for top_folder in ("packs/", "uploads/", "outputs/"):
            yield from _walk(storages["default"], top_folder)


def _walk(storage: Storage, prefix: str) -> Iterator[tuple[Storage, str]]:
    with packs.reporting_outage():
        folder_names, file_names = storage.listdir(prefix)
    for name in file_names:
        yield storage, prefix + name
    for name in folder_names:
        yield from _walk(storage, f"{prefix}{name}/")
