"""Reading a folder as the tar that is uploaded."""

import io
import tarfile

import pytest

from gputide.client._folder import select_everything
from gputide.client._uploads import Content
from gputide.core.errors import InputError


@pytest.fixture
def content(tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"*")
    (tmp_path / "a").write_bytes(b"x" * 700)
    (tmp_path / "empty").write_bytes(b"")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/é").write_bytes(b"y" * tarfile.BLOCKSIZE)
    return Content.of_folder(select_everything(tmp_path))


def test_a_folder_is_read_as_a_tar_of_the_announced_size(content):
    whole = b"".join(content.read())
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        assert tar.getnames() == [".gitignore", "a", "empty", "sub", "sub/é"]
    assert len(whole) == content.size_bytes


def test_reading_can_start_at_any_offset(content):
    whole = b"".join(content.read())
    for offset in range(0, len(whole) + 1, 4):
        assert b"".join(content.read(offset)) == whole[offset:]


def test_a_file_that_shrinks_while_it_is_sent_is_named(content, tmp_path):
    (tmp_path / "a").write_bytes(b"x")
    with pytest.raises(InputError, match="a changed while"):
        list(content.read())
