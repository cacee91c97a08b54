"""The ZIP archive of a task's outputs."""

import io
import stat
import zipfile
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from reservations.models import Output
from reservations.services.files import outputs


@pytest.fixture
def zip_of(monkeypatch):
    """Return a function that makes the ZIP of some outputs, each of which holds only zeros."""
    monkeypatch.setattr(outputs, "content", lambda output: [bytes(output.size_bytes)])

    def zip_of(*files):
        task = Mock(ended_at=datetime(2027, 3, 1, 12, tzinfo=UTC))
        task.outputs.order_by.return_value = files
        return zipfile.ZipFile(io.BytesIO(b"".join(outputs.as_zip(task))))

    return zip_of


def test_a_zip_is_whole_when_a_file_ends_near_a_multiple_of_64_kib(zip_of):
    for size_bytes in range(2**16 - 200, 2**16 + 1):
        archive = zip_of(Output(path="a", size_bytes=size_bytes), Output(path="b", size_bytes=1))
        assert archive.read("a") == bytes(size_bytes)
        assert archive.read("b") == bytes(1)


@pytest.mark.parametrize(("executable", "mode"), [(True, "-rwxr-xr-x"), (False, "-rw-r--r--")])
def test_a_zip_keeps_whether_a_file_is_executable(zip_of, executable, mode):
    archive = zip_of(Output(path="a", size_bytes=1, executable=executable))
    assert stat.filemode(archive.getinfo("a").external_attr >> 16) == mode
