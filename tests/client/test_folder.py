"""Which of a project's files are sent with a task."""

import subprocess

import pytest

from gputide.client import _folder
from gputide.client._folder import select_project
from gputide.core.errors import InputError
from tests.support import needs

PROJECT_FILES = {
    ".env": "",
    ".git/HEAD": "",
    ".gitignore": "data/\n*.log\n",
    "data/big.bin": "",
    "data/small.csv": "",
    "env/pyvenv.cfg": "",
    "run.log": "",
    "src/.gputideignore": "!keep.log\n/notes.txt\n",
    "src/keep.log": "",
    "src/model.py": "",
    "src/notes.txt": "",
    "train.py": "",
}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    for name, text in PROJECT_FILES.items():
        write_file(folder / name, text)
    return folder


def test_ignore_rules_work_as_in_git_and_what_they_leave_out_is_listed(project):
    selection = select_project(project)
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
    expected = select_project(project).left_out
    (project / ".gitignore").write_bytes("data/\r\n*.log\r\n".encode(encoding))
    assert select_project(project).left_out == expected


@pytest.mark.parametrize(
    ("pattern", "added_names"),
    [("./data/small.csv", {"data/small.csv"}), ("data", {"data/small.csv", "data/big.bin"})],
)
def test_include_overrides_the_rules(project, pattern, added_names):
    usual_names = set(select_project(project).names)
    names_with_include = set(select_project(project, include=[pattern]).names)
    assert names_with_include - usual_names == added_names


@pytest.mark.parametrize("pattern", ["./data/small.csvx", "datax"])
def test_an_include_that_matches_nothing_is_refused(project, pattern):
    with pytest.raises(InputError, match="matches nothing"):
        select_project(project, include=[pattern])


def test_the_rules_of_a_repository_hold_in_its_subfolders(project):
    (project / "src/debug.log").touch()
    assert select_project(project / "src").left_out == ["debug.log", "notes.txt"]


def test_the_rules_of_a_repository_do_not_hold_in_a_folder_that_they_ignore(project):
    assert select_project(project / "data").names == ["big.bin", "small.csv"]


def test_a_link_is_sent_only_if_it_stays_in_the_folder(project, tmp_path):
    (project / "src/main.py").symlink_to(project / "train.py")
    (project / "elsewhere").symlink_to(tmp_path)
    selection = select_project(project)
    assert selection.link_names == ["src/main.py"]
    assert selection.unsendable == ["elsewhere (a link that leaves the folder)"]


def test_a_file_that_may_not_be_read_is_named_and_costs_no_other(project):
    (project / "train.py").chmod(0)
    selection = select_project(project)
    assert selection.unsendable == ["train.py (you may not read it)"]
    assert selection.files


def test_what_a_data_set_replaces_is_not_sent(project):
    selection = select_project(project, datasets=["ada/birds:./src/"])
    assert selection.dataset_paths == ["src"]
    assert not [name for name in selection.names if name.startswith("src")]


@pytest.mark.parametrize("ignore_file", [".gitignore", ".gputideignore", "src/.gitignore"])
def test_a_new_rule_applies_to_a_file_that_was_let_through_before(project, ignore_file):
    (project / "src/model.cfg").write_text("layers = 2")
    earlier = select_project(project)
    assert "src/model.cfg" in earlier.names
    earlier.memory.save()
    assert select_project(project).names == earlier.names

    (project / ignore_file).write_text("*.cfg")
    assert "src/model.cfg" not in select_project(project).names


def test_a_folder_with_too_many_files_is_refused_with_advice(project, monkeypatch):
    monkeypatch.setattr(_folder, "MAX_FILES", 3)
    with pytest.raises(InputError, match=r"more than 3 files.*\.gputideignore"):
        select_project(project)


@pytest.fixture
def project_with_keys(project):
    for name in (".ssh/id_ed25519", "old/.netrc", "config/gputide/login.json", ".bash_history"):
        write_file(project / name, "private")
    return project


def test_keys_are_not_sent(project_with_keys):
    left_out = set(select_project(project_with_keys).left_out)
    assert left_out >= {".ssh/", "old/.netrc", "config/gputide/login.json"}


def test_the_hidden_files_of_a_home_folder_are_not_sent(project_with_keys, monkeypatch):
    monkeypatch.setenv("HOME", str(project_with_keys))
    names = select_project(project_with_keys).names
    hidden_names = [name for name in names if name.startswith(".")]
    assert hidden_names == []


def test_what_git_tracks_is_sent_unless_gputide_is_told_not_to(tmp_path):
    needs.program("git")
    files = {".gitignore": "log*\ndata/\n.env\n", ".gputideignore": "logo.png\n"}
    for name in ("lab/logger.py", "logo.png", "data/labels.csv", ".env"):
        files[name] = ""
    for name, text in files.items():
        write_file(tmp_path / name, text)
    subprocess.run(["sh", "-c", "git init --quiet && git add --force ."], cwd=tmp_path, check=True)
    for name in ("log.txt", "data/big.bin"):
        write_file(tmp_path / name, "")

    selection = select_project(tmp_path)
    assert {"lab/logger.py", "data/labels.csv"} <= set(selection.names)
    assert sorted(selection.left_out) == [".env", ".git/", "data/big.bin", "log.txt", "logo.png"]
    assert select_project(tmp_path / "lab").names == ["logger.py"]


def test_an_ignored_checkpoint_is_pointed_out(tmp_path):
    write_file(tmp_path / ".gitignore", "*.pt\nruns/\ndata/\n")
    for name in ("last.pt", "runs/a/checkpoint-20/state.json", "data/a.png", "env/pyvenv.cfg", "env/site.pth"):
        write_file(tmp_path / name, "")
    assert select_project(tmp_path).left_out_checkpoints == ["last.pt", "runs/"]


def test_a_project_keeps_its_name_through_edits_and_a_namesake_has_another(tmp_path):
    birds = tmp_path / "birds/my code"
    whales = tmp_path / "whales/my code"
    birds.mkdir(parents=True)
    whales.mkdir(parents=True)
    name = _folder.project_name(birds)
    (birds / "train.py").write_text("print('edited')")
    assert name.startswith("my_code-")
    assert _folder.project_name(birds) == name
    assert _folder.project_name(whales) != name
