import io
import tarfile

import pytest

from gputide.core import archives
from gputide.core.errors import InputError
from tests.support.archives import tar, zipped

FILES = {"train.py": b"print(1)", "données/a b.txt": b"x"}


@pytest.mark.parametrize(
    "archive", [tar(FILES), tar(FILES, mode="w:gz"), tar(FILES, mode="w:xz"), zipped(FILES)], ids=range(4)
)
def test_every_format_unpacks_alike(archive, tmp_path):
    assert archives.measure(io.BytesIO(archive)) == 9
    archives.unpack(io.BytesIO(archive), tmp_path, "code")
    assert {name: (tmp_path / "code" / name).read_bytes() for name in FILES} == FILES


def test_a_zip_made_on_windows_keeps_its_folders(tmp_path):
    archives.unpack(io.BytesIO(zipped({"src\\train.py": b"x"})), tmp_path)
    assert (tmp_path / "src/train.py").exists()


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (tar({"../x": b""}), "leaves"),
        (tar({"/etc/x": b""}), "leaves"),
        (zipped({"a/../../x": b""}), "leaves"),
        (zipped({"..\\x": b""}), "leaves"),
        (tar(links={"a/link": "../../x"}), "points outside"),
        (tar(links={"link": "/etc"}), "points outside"),
        (tar(links={"link": ""}), "no valid target"),
        (tar({"x" * 300: b""}), "too long"),
        (tar({"caf\udce9": b""}), "not UTF-8"),
        (b"plain text", "not a tar or zip"),
        (b"", "not a tar or zip"),
        (tar({"big": bytes(range(256)) * 500}, mode="w:gz")[:200], "damaged"),
        (tar({"big": bytes(5000)})[:2000], "damaged"),
    ],
    ids=range(13),
)
def test_bad_archives_are_refused_with_the_cause(archive, cause):
    with pytest.raises(InputError, match=cause):
        archives.measure(io.BytesIO(archive))


def test_a_chain_of_links_cannot_lead_a_file_out(tmp_path):
    folder = tmp_path / "task"
    folder.mkdir()
    archive = tar({"up/x": b"!"}, links={"here": ".", "up": "here/.."})
    with pytest.raises(InputError, match="through a link"):
        archives.unpack(io.BytesIO(archive), folder)
    assert not (tmp_path / "x").exists()


def test_a_file_replaces_a_link_rather_than_following_it(tmp_path):
    archives.unpack(io.BytesIO(tar({"a": b"old", "b": b"new"}, links={"b": "a"})), tmp_path)
    assert (tmp_path / "a").read_bytes() == b"old"


def test_the_size_limit_is_checked_from_headers_alone():
    huge = tarfile.TarInfo("huge")
    huge.size = 200 * 2**30
    with pytest.raises(InputError, match="more than 100 GiB"):
        archives.measure(io.BytesIO(huge.tobuf()))


def test_an_archive_with_too_many_entries_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 2)
    with pytest.raises(InputError, match="more than 2 entries"):
        archives.measure(io.BytesIO(tar(dict.fromkeys("abc", b""))))
