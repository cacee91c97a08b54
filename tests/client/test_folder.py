import io
import os

import pytest

from gputide.client import _folder as folder
from gputide.client._sending import Content
from gputide.core import archives
from gputide.core.errors import InputError


@pytest.fixture
def project(tmp_path):
    files = {
        **dict.fromkeys(("train.py", ".env", ".git/HEAD", "env/pyvenv.cfg", "data/big.bin", "data/small.csv"), ""),
        **dict.fromkeys(("run.log", "src/keep.log", "src/notes.txt", "src/model.py"), ""),
        ".gitignore": "data/\n*.log\n",
        "src/.gputideignore": "!keep.log\n/notes.txt\n",
    }
    for name, text in files.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def test_ignore_rules_work_as_gits_do_and_what_they_leave_out_is_listed(project):
    selection = folder.select(project)
    assert selection.names == [
        ".gitignore",
        "data/",
        "src/",
        "src/.gputideignore",
        "src/keep.log",
        "src/model.py",
        "train.py",
    ]
    assert selection.left_out == [".env", ".git/", "data/", "env/", "run.log", "src/notes.txt"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_saved_on_windows_means_the_same(project, encoding):
    expected = folder.select(project).left_out
    (project / ".gitignore").write_bytes("data/\r\n*.log\r\n".encode(encoding))
    assert folder.select(project).left_out == expected


@pytest.mark.parametrize(
    ("pattern", "added"),
    [("./data/small.csv", {"data/small.csv"}), ("data", {"data/small.csv", "data/big.bin"})],
)
def test_include_overrides_the_rules(project, pattern, added):
    assert set(folder.select(project, [pattern]).names) - set(folder.select(project).names) == added
    with pytest.raises(InputError, match="matches nothing"):
        folder.select(project, [f"{pattern}x"])


def test_the_repositorys_rules_hold_in_a_subfolder_unless_they_ignore_all_of_it(project):
    (project / "src/debug.log").touch()
    assert folder.select(project / "src").left_out == ["debug.log", "notes.txt"]
    assert folder.select(project / "data").names == ["big.bin", "small.csv"]


def test_a_folder_arrives_with_its_modes_and_inner_links(project, tmp_path):
    (project / "train.py").chmod(0o755)
    (project / "src/main.py").symlink_to(project / "train.py")
    (project / "elsewhere").symlink_to(tmp_path)
    selection, archive, there = folder.select(project), io.BytesIO(), tmp_path / "there"
    archive.writelines(Content.of_folder(selection).read())
    archive.seek(0)
    there.mkdir()
    archives.unpack(archive, there)
    assert (os.access(there / "train.py", os.X_OK), (there / "src/main.py").resolve()) == (True, there / "train.py")
    assert selection.unsendable == ["elsewhere (a link that leaves the folder)"]


def test_a_folder_past_the_limit_is_refused_with_a_way_out(project, monkeypatch):
    monkeypatch.setattr(folder, "MAX_FILES", 3)
    with pytest.raises(InputError, match=r"more than 3 files.*\.gputideignore"):
        folder.select(project)


def test_keys_and_a_home_folders_settings_stay_here(project, monkeypatch):
    for name in (".ssh/id_ed25519", "old/.netrc", "config/gputide/login.json", ".bash_history"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("private")
    assert {".ssh/", "old/.netrc", "config/gputide/login.json"} <= set(folder.select(project).left_out)
    monkeypatch.setenv("HOME", str(project))
    assert [name for name in folder.select(project).names if name.startswith(".")] == []
