import io
import tarfile

import pytest

from gputide.client import _folder
from gputide.client._sending import Content
from gputide.core.errors import InputError


@pytest.fixture
def content(tmp_path):
    for name, data in {"a": b"x" * 700, "empty": b"", "sub/é": b"y" * 512, ".gitignore": b"*"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return Content.of_folder(_folder.everything(tmp_path))


def test_a_folder_can_be_read_on_from_any_byte(content):
    whole = b"".join(content.read())
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        assert tar.getnames() == [".gitignore", "a", "empty", "sub", "sub/é"]
    assert len(whole) == content.size_bytes
    assert all(b"".join(content.read(offset)) == whole[offset:] for offset in range(0, len(whole) + 1, 4))


def test_a_file_that_shrinks_meanwhile_is_named(content, tmp_path):
    (tmp_path / "a").write_bytes(b"x")
    with pytest.raises(InputError, match="a changed while"):
        list(content.read())
