"""Reading tar and zip archives that cannot be trusted."""

import lzma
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
from gputide.core.layout import check_link
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, inside
from gputide.core.units import describe_bytes

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError)
"""What the standard library raises for a damaged archive."""

_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENCRYPTED_FLAG = 0x1
_MAX_LINK_BYTES = 4096


@dataclass(frozen=True)
class Member:
    path: str
    kind: Literal["file", "folder", "link"]
    size_bytes: int = 0
    executable: bool = False
    link_target: str = ""
    open: Callable[[], IO[bytes] | None] = lambda: None


def measure(archive: IO[bytes]) -> int:
    """Check every name and limit without unpacking, and return the unpacked size in bytes."""
    try:
        with _reporting_damage():
            return sum(member.size_bytes for member in members(archive))
    except OSError as error:  # This is how gzip and bz2 report damage.
        raise InputError(f"The archive is damaged ({error}).") from None


def unpack(archive: IO[bytes], folder: Path, prefix: str = ".") -> None:
    """Unpack an archive into the subfolder `prefix` of `folder`. Nothing is written outside `folder`."""
    with _reporting_damage():
        for member in members(archive):
            _unpack_member(member, folder, f"{prefix}/{member.path}")


def make_way(folder: Path, name: str) -> Path:
    """Prepare to create `name` in `folder`, so that writing it follows no link that an earlier input left there."""
    target = inside(folder, name)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    return target


def members(archive: IO[bytes]) -> Iterator[Member]:
    """Yield the members of a tar or zip archive, checking their names, their number and their total size."""
    is_zip = archive.read(4) in _ZIP_SIGNATURES
    archive.seek(0)
    read_members = _zip_members if is_zip else _tar_members
    total_bytes = 0
    for count, member in enumerate(read_members(archive), 1):
        total_bytes += member.size_bytes
        if count > MAX_FILES:
            raise InputError(f"The archive has more than {MAX_FILES:,} entries.")
        if total_bytes > MAX_FOLDER_BYTES:
            raise InputError(f"The archive unpacks to more than {describe_bytes(MAX_FOLDER_BYTES)}.")
        yield member


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (*DAMAGE_ERRORS, UnicodeDecodeError):
        raise InputError("The file is not a tar or zip archive, or it is damaged.") from None


def _unpack_member(member: Member, folder: Path, name: str) -> None:
    if member.kind == "folder":
        inside(folder, name).mkdir(parents=True, exist_ok=True)
        return
    target = make_way(folder, name)
    if member.kind == "link":
        target.symlink_to(member.link_target)
    elif source := member.open():
        with source, target.open("xb") as file:
            shutil.copyfileobj(source, file)
        target.chmod(0o755 if member.executable else 0o644)


def _tar_members(archive: IO[bytes]) -> Iterator[Member]:
    size_by_name: dict[str, int] = {}
    with tarfile.open(fileobj=archive) as tar:
        for info in tar:
            path = clean_path(info.name)
            # A hard link to an earlier member is unpacked as a copy, so it counts with that member's size.
            is_copy = info.islnk() and info.linkname in size_by_name
            if info.isdir():
                yield Member(path, "folder")
            elif info.issym():
                yield _link_member(path, info.linkname)
            elif info.isfile() or is_copy:
                size_bytes = size_by_name[info.linkname] if is_copy else info.size
                size_by_name[info.name] = size_bytes
                yield _file_member(path, size_bytes, info.mode, partial(tar.extractfile, info))
            else:
                raise InputError(f"{shown(info.name)} is neither a file, a folder nor a link inside the archive.")


def _zip_members(archive: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            name = info.filename.replace("\\", "/")  # Some Windows programs write backslashes between folders.
            path = clean_path(name)
            mode = info.external_attr >> 16
            if info.header_offset < 0:
                raise zipfile.BadZipFile
            if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InputError("The archive is protected by a password.")
            if name.endswith("/"):
                yield Member(path, "folder")
            elif stat.S_ISLNK(mode):
                with zipped.open(info) as link:
                    yield _link_member(path, link.read(_MAX_LINK_BYTES).decode())
            else:
                yield _file_member(path, info.file_size, mode, partial(zipped.open, info))


def _file_member(path: str, size_bytes: int, mode: int, open_content: Callable[[], IO[bytes] | None]) -> Member:
    return Member(path, "file", size_bytes=size_bytes, executable=bool(mode & stat.S_IXUSR), open=open_content)


def _link_member(path: str, target: str) -> Member:
    check_link(path, target)
    return Member(path, "link", link_target=target)
