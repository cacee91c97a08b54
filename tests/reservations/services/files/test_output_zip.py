"""The ZIP archive of a task's outputs."""

import io
import stat
import zipfile
from datetime import UTC, datetime

import pytest

from reservations.services.files import outputs
from reservations.services.store import contents
from tests.support.manifests import by_hash, file_entries


def zip_of(user, files, mode=0o644):
    contents.store_small(user.pk, by_hash(files.values()))
    download = outputs.as_zip(user.pk, file_entries(files, mode=mode), datetime(2027, 3, 1, 12, tzinfo=UTC))
    return zipfile.ZipFile(io.BytesIO(b"".join(download)))


def test_a_zip_is_whole_when_a_file_ends_near_a_multiple_of_64_kib(bo):
    for size_bytes in range(2**16 - 200, 2**16 + 1):
        archive = zip_of(bo.user, {"a": bytes(size_bytes), "b": bytes(1)})
        assert archive.read("a") == bytes(size_bytes)
        assert archive.read("b") == bytes(1)


@pytest.mark.parametrize(("permissions", "mode"), [(0o700, "-rwxr-xr-x"), (0o600, "-rw-r--r--")])
def test_a_zip_keeps_whether_a_file_is_executable(bo, permissions, mode):
    archive = zip_of(bo.user, {"a": b"x"}, permissions)
    assert stat.filemode(archive.getinfo("a").external_attr >> 16) == mode
