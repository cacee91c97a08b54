"""Reading tar and zip archives that strangers made."""

import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, inside
from gputide.core.units import describe_bytes

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError)
_ZIP_ENCRYPTED = 0x1


@dataclass(frozen=True)
class Member:
    path: str
    kind: Literal["file", "folder", "link"]
    size_bytes: int = 0
    executable: bool = False
    link: str = ""
    open: Callable[[], IO[bytes] | None] = lambda: None


def measure(archive: IO[bytes]) -> int:
    """Check every name and limit without unpacking, and return the unpacked size."""
    try:
        with _readable():
            return sum(member.size_bytes for member in members(archive))
    except OSError as error:  # how gzip and bz2 report damage
        raise InputError(f"The archive is damaged ({error}).") from None


def unpack(archive: IO[bytes], folder: Path, prefix: str = ".") -> None:
    with _readable():
        for member in members(archive):
            if member.kind == "folder":
                inside(folder, f"{prefix}/{member.path}").mkdir(parents=True, exist_ok=True)
                continue
            target = make_way(folder, f"{prefix}/{member.path}")
            if member.kind == "link":
                target.symlink_to(member.link)
            elif source := member.open():
                with source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
                target.chmod(0o755 if member.executable else 0o644)


def make_way(folder: Path, name: str) -> Path:
    """Prepare to create `name`, so that writing it follows no link that an earlier input left there."""
    target = inside(folder, name)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    return target


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, UnicodeDecodeError):
        raise InputError("The file is not a tar or zip archive, or it is damaged.") from None


def members(archive: IO[bytes]) -> Iterator[Member]:
    is_zip = archive.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    archive.seek(0)
    total_bytes = 0
    for count, member in enumerate(_zip_members(archive) if is_zip else _tar_members(archive), 1):
        total_bytes += member.size_bytes
        if count > MAX_FILES:
            raise InputError(f"The archive has more than {MAX_FILES:,} entries.")
        if total_bytes > MAX_FOLDER_BYTES:
            raise InputError(f"The archive unpacks to more than {describe_bytes(MAX_FOLDER_BYTES)}.")
        yield member


def _tar_members(archive: IO[bytes]) -> Iterator[Member]:
    sizes: dict[str, int] = {}
    with tarfile.open(fileobj=archive) as tar:
        for info in tar:
            path = clean_path(info.name)
            if info.isdir():
                yield Member(path, "folder")
            elif info.issym():
                yield _link(path, info.linkname)
            elif info.isfile() or (info.islnk() and info.linkname in sizes):
                size = sizes[info.name] = sizes[info.linkname] if info.islnk() else info.size
                yield Member(path, "file", size, bool(info.mode & stat.S_IXUSR), open=partial(tar.extractfile, info))
            else:
                raise InputError(f"{shown(info.name)} is neither a file, a folder nor a link inside the archive.")


def _zip_members(archive: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            # Some Windows programs write backslashes between folders.
            name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
            path = clean_path(name)
            if info.header_offset < 0:
                raise zipfile.BadZipFile
            if info.flag_bits & _ZIP_ENCRYPTED:
                raise InputError("The archive is protected by a password.")
            if name.endswith("/"):
                yield Member(path, "folder")
            elif stat.S_ISLNK(mode):
                with zipped.open(info) as link:
                    yield _link(path, link.read(4096).decode())
            else:
                yield Member(path, "file", info.file_size, bool(mode & stat.S_IXUSR), open=partial(zipped.open, info))


def _link(path: str, target: str) -> Member:
    if not target or "\0" in target:
        raise InputError(f"The link {shown(path)} has no valid target.")
    try:
        clean_path(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    except InputError:
        raise InputError(f"The link {shown(path)} points outside the task's folder.") from None
    return Member(path, "link", link=target)
