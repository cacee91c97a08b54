"""What a stop leaves of a resumable task's files."""

import os
import shutil
import time

import pytest

from gputide.agent.running.placing import Placer
from gputide.agent.state import state_files
from gputide.agent.supervisor import changed_files, safe_copy
from tests.agent.supervisor.helpers import unpack_results
from tests.support.waiting import until

RESUMABLE = {"snapshot_seconds": 900}
# This script saves once, and is then caught in the middle of saving again, with a log and a new file open too.
IN_MID_SAVE = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, {handler})
log = open("train.log", "a", buffering=1)
print("epoch 1", file=log)
os.makedirs("out")
with open("out/model", "w") as file:
    file.write("whole version 1")
print("saved")
while not os.path.exists("go"):
    time.sleep(0.01)
with open("out/model", "w") as file:
    file.write("half")
    file.flush()
    print("saving")
    while not os.path.exists("told"):
        time.sleep(0.01)
    file.write(" and the rest of version 2")
"""
REACTIONS_TO_SIGTERM = {
    "dies": ("signal.SIG_DFL", b"whole version 1"),
    "ignores it and is killed": ("signal.SIG_IGN", b"whole version 1"),
    "exits in mid-save": ("lambda *_: sys.exit(0)", b"whole version 1"),
    "finishes the save": ("lambda *_: os.mkdir('told')", b"half and the rest of version 2"),
}


def stop_and_collect(host, before):
    host.change_grant(stop_by=time.time())
    status = host.wait()
    assert status.stopped
    half_written = state_files.read(host.folder.half_written_file, dict[str, str])
    return changed_files.collect_to_resume(host.folder, before, half_written)


@pytest.mark.parametrize(("handler", "expected"), REACTIONS_TO_SIGTERM.values(), ids=REACTIONS_TO_SIGTERM)
def test_a_half_written_file_never_replaces_its_last_whole_version(host, handler, expected):
    grace_seconds = 0.2 if "IGN" in handler else 300
    host.start("python", "-c", IN_MID_SAVE.format(handler=handler), grace_seconds=grace_seconds, assignment=RESUMABLE)
    until(host.folder.whole_copy("out/model").exists)
    (host.folder.work / "go").mkdir()
    host.wait_for_log("saving")
    results = stop_and_collect(host, before={})
    assert unpack_results(results) == {"out/model": expected, "train.log": b"epoch 1\n"}


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: exit()"])
def test_a_half_written_new_checkpoint_is_set_aside_and_the_one_it_replaces_stays(host, handler):
    script = f"""
import os, signal, time
signal.signal(signal.SIGTERM, {handler})
os.mkdir("checkpoint-7")
open("checkpoint-7/config", "w").write("whole")
with open("epoch7.pt", "w", 1) as one, open("checkpoint-7/model", "w", 1) as other:
    for file in (one, other, None):
        print("half", file=file)
    time.sleep(600)
"""
    host.start("python", "-c", script, grace_seconds=300, assignment=RESUMABLE)
    host.wait_for_log("half")
    before = dict.fromkeys(["epoch6.pt", "checkpoint-6/config", "checkpoint-7/config", "lock"], (1, 1, 1))
    results = stop_and_collect(host, before)
    aside = {"epoch7.pt": b"half\n", "checkpoint-7/model": b"half\n", "checkpoint-7/config": b"whole"}
    deleted = {"lock": b"", "checkpoint-7/config": b""}
    assert unpack_results(results) == deleted | {f"gputide-half-written/{name}": data for name, data in aside.items()}
    assert "gputide-half-written/" in results.notes[0]


def test_a_checkpoint_that_was_deleted_to_make_room_for_a_half_written_one_comes_back(host):
    script = """
import os, time
open("12.pt", "w").write("whole")
while not os.path.exists("go"):
    time.sleep(0.01)
os.remove("12.pt")
with open("13.pt", "w"):
    print("saving")
    time.sleep(600)
"""
    host.start("python", "-c", script, assignment=RESUMABLE)
    until(host.folder.whole_copy("12.pt").exists)
    (host.folder.work / "go").mkdir()
    host.wait_for_log("saving")
    results = stop_and_collect(host, before={})
    assert unpack_results(results) == {"12.pt": b"whole", "gputide-half-written/13.pt": b""}


def test_a_checkpoint_that_is_too_large_to_return_does_not_delete_the_one_before(tmp_path, monkeypatch):
    monkeypatch.setattr("gputide.agent.supervisor.results.MAX_FOLDER_BYTES", 3)
    folder = state_files.AttemptFolder(tmp_path)
    folder.work.mkdir(parents=True)
    (folder.work / "epoch7.pt").write_text("large")
    results = changed_files.collect_to_resume(folder, before={"epoch6.pt": (1, 1, 1)}, half_written={})
    assert unpack_results(results) == {}


def test_a_snapshot_has_whole_files_and_logs_as_far_as_they_go(host, tmp_path):
    host.start("python", "-c", IN_MID_SAVE.format(handler="signal.SIG_DFL"), assignment=RESUMABLE)
    until(host.folder.whole_copy("out/model").exists)
    (host.folder.work / "go").mkdir()
    host.wait_for_log("saving")
    until(host.folder.appended_inodes_file.exists)
    expected = {"out/model": b"whole version 1", "train.log": b"epoch 1\n"}
    results, _ = changed_files.snapshot(host.folder, before={}, staging=tmp_path)
    assert unpack_results(results) == expected


def test_a_running_task_cannot_have_a_file_outside_its_folder_copied(tmp_path):
    work = tmp_path / "work"
    outside = tmp_path / "outside"
    work.mkdir()
    outside.mkdir()
    (outside / "secret").write_text("the host's")
    (work / "folder").symlink_to(outside)
    (work / "file").symlink_to(outside / "secret")
    os.mkfifo(work / "pipe")
    for name in ("folder/secret", "file", "pipe"):
        assert safe_copy.copy_whole(work, name, tmp_path / "copy") is None
    assert not (tmp_path / "copy").exists()


def test_changes_made_again_on_the_inputs_give_the_same_folder(tmp_path):
    first = state_files.AttemptFolder(tmp_path / "first")
    second = tmp_path / "second"
    for work in (first.work, second):
        (work / "was a folder").mkdir(parents=True)
        for name in ("kept", "deleted", "was a file", "was a folder/inner"):
            (work / name).write_text("input")
    work = first.work
    before = changed_files.read_versions(work)
    for name in ("deleted", "was a file", "was a folder/inner"):
        (work / name).unlink()
    (work / "was a folder").rmdir()
    (work / "was a file").mkdir()
    for name in ("was a folder", "was a file/inner"):
        (work / name).write_text("new")
    os.utime(work / "was a folder", (1234.5, 1234.5))

    results = changed_files.collect_to_resume(first, before, half_written={})
    placer = Placer(second)
    for entry in results.entries:
        placer.place(entry, lambda file, target: shutil.copyfile(results.path_of(file), target))
    contents = {name: (second / name).read_text() for name in changed_files.read_versions(second)}
    assert contents == {"kept": "input", "was a folder": "new", "was a file/inner": "new"}
    assert (second / "was a folder").stat().st_mtime == 1234.5


def test_a_snapshot_deletes_a_rotated_checkpoint_once_a_newer_one_is_saved(tmp_path):
    folder = state_files.AttemptFolder(tmp_path / "attempt")
    folder.work.mkdir(parents=True)
    for name in ("epoch1.pt", "scratch"):
        (folder.work / name).write_text("old")
        os.utime(folder.work / name, (1, 1))
    saved = changed_files.read_versions(folder.work)
    for name in saved:
        (folder.work / name).unlink()
    results, saved = changed_files.snapshot(folder, saved, staging=tmp_path)
    assert results.entries == []

    (folder.work / "epoch2.pt").write_text("new")
    results, saved = changed_files.snapshot(folder, saved, staging=tmp_path)
    assert {entry.path: entry.kind for entry in results.entries} == {"epoch2.pt": "file", "epoch1.pt": "deleted"}
    assert saved.keys() == {"epoch2.pt", "scratch"}
