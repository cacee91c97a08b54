"""Which of a task's files are returned."""

import os

from gputide.agent.supervisor import changed_files
from tests.agent.supervisor.helpers import unpack_results


def test_new_and_changed_files_come_back(tmp_path):
    for name in ("same", "changed", "deleted"):
        (tmp_path / name).write_text("old")
    before = changed_files.read_versions(tmp_path)
    (tmp_path / "changed").write_text("newer")
    (tmp_path / "deleted").unlink()
    (tmp_path / "same").chmod(0o600)  # An agent without root does this before it reads the folder.
    (tmp_path / "é").mkdir()
    (tmp_path / "é" / ("n" * 200)).write_bytes(b"x" * 512)
    assert unpack_results(changed_files.collect(tmp_path, before)) == {
        "changed": b"newer",
        f"é/{'n' * 200}": b"x" * 512,
    }


def test_links_that_leave_the_folder_and_odd_files_are_skipped_with_a_note(tmp_path):
    folder = tmp_path / "task"
    folder.mkdir()
    (tmp_path / "secret").write_text("the host's")
    (folder / "epoch9.pt").write_text("weights")
    for name, target in {"best.pt": "epoch9.pt", "out": "../secret", "up": "..", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / os.fsdecode(b"caf\xe9")).touch()
    results = changed_files.collect(folder, {})
    assert unpack_results(results) == {"epoch9.pt": b"weights", "best.pt": b"weights"}
    assert len(results.notes) == 5
    assert "'out' was not returned: it is a link that leaves the task's folder." in results.notes


def test_files_past_the_limit_are_noted_and_the_rest_still_come(tmp_path, monkeypatch):
    monkeypatch.setattr("gputide.agent.supervisor.results.MAX_FOLDER_BYTES", 10)
    (tmp_path / "big").write_bytes(bytes(11))
    (tmp_path / "small").write_bytes(b"x")
    results = changed_files.collect(tmp_path, {})
    assert list(unpack_results(results)) == ["small"]
    assert "'big' was not returned" in results.notes[0]
