"""Warnings, and what a stop leaves of a resumable task's files."""

import io
import os
import time

import pytest

from gputide.agent.state import state_files
from gputide.agent.supervisor import changed_files, safe_copy
from gputide.core import changes
from tests.agent.supervisor.test_changed_files import returned
from tests.support.waiting import until

RESUMABLE = {"snapshot_seconds": 900}
WARNED = {"signal": "USR1", "signal_lead_seconds": 100}
LISTENS = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: print("warned"))
print("ready")
time.sleep(600)
"""
# Saves once, and is then caught in the middle of saving again, with a log and a new file open too.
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
WHEN_TOLD = {
    "dies": ("signal.SIG_DFL", b"whole version 1"),
    "ignores it and is killed": ("signal.SIG_IGN", b"whole version 1"),
    "exits in mid-save": ("lambda *_: sys.exit(0)", b"whole version 1"),
    "finishes the save": ("lambda *_: os.mkdir('told')", b"half and the rest of version 2"),
}


def stop(bench):
    bench.regrant(stop_by=time.time())
    assert bench.wait().stopped
    return changed_files.collect_to_resume(
        bench.folder, {}, state_files.read(bench.folder.half_written_file, dict[str, str])
    )


@pytest.mark.parametrize("prelude", ["", "trap 'echo bye' EXIT;"], ids=["plain", "exit trap"])
def test_a_warning_reaches_the_program_and_spares_the_shell_that_started_it(bench, prelude):
    bench.start("bash", "-c", f'{prelude} python -c "$1"; echo after', "bash", LISTENS, assignment=WARNED)
    bench.await_log("ready")
    bench.regrant(stop_by=time.time() + 99)
    bench.await_log("warned")
    bench.regrant(3, stop_by=time.time())
    status = bench.wait()
    assert (status.stopped, status.warned, bench.log.split()[:2]) == (True, True, ["ready", "warned"])
    assert bench.log.count("warned") == 1


def test_a_checkpoint_that_takes_half_the_notice_is_saved(bench):
    script = LISTENS.replace('print("warned")', '(time.sleep(0.6), open("model", "w").write("all"), exit())')
    bench.start("python", "-c", script, run=100, assignment=WARNED | RESUMABLE)
    status = bench.wait()
    assert (status.stopped, status.warned, (bench.folder.work / "model").read_text()) == (False, True, "all")


def test_an_exit_that_follows_a_warning_is_known_as_such_although_the_stop_was_put_off(bench):
    script = LISTENS.replace('print("warned")', 'print("warned") or time.sleep(1) or exit()')
    bench.start("python", "-c", script, run=100, assignment=WARNED)
    bench.await_log("warned")
    bench.regrant(run_seconds=500)
    assert bench.wait().warned


@pytest.mark.parametrize("assignment", [{}, WARNED], ids=["none asked for", "nothing listens"])
def test_no_signal_comes_early(bench, assignment):
    handlers = "" if assignment else "[signal.signal(n, lambda n, _: print(n)) for n in (1, 2, 10, 12, 15)]"
    script = f"import signal, time; {handlers or 'pass'}; time.sleep(0.6); print('undisturbed')"
    assert bench.run("python", "-c", script, run=50, assignment=assignment) == "undisturbed\n"


@pytest.mark.parametrize(("handler", "expected"), WHEN_TOLD.values(), ids=WHEN_TOLD)
def test_a_half_written_file_never_replaces_its_last_whole_version(bench, handler, expected):
    grace = 0.2 if "IGN" in handler else 300
    bench.start("python", "-c", IN_MID_SAVE.format(handler=handler), grace=grace, assignment=RESUMABLE)
    until(bench.folder.whole_copy("out/model").exists)
    (bench.folder.work / "go").mkdir()
    bench.await_log("saving")
    assert returned(stop(bench)) == {"out/model": expected, "train.log": b"epoch 1\n"}


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: exit()"])
def test_a_half_written_new_checkpoint_is_set_aside_and_the_one_it_replaces_stays(bench, handler):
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
    bench.start("python", "-c", script, grace=300, assignment=RESUMABLE)
    bench.await_log("half")
    stop(bench)
    before = dict.fromkeys(["epoch6.pt", "checkpoint-6/config", "checkpoint-7/config", "lock"], (1, 1, 1))
    found = changed_files.collect_to_resume(
        bench.folder, before, state_files.read(bench.folder.half_written_file, dict[str, str])
    )
    aside = {"epoch7.pt": b"half\n", "checkpoint-7/model": b"half\n", "checkpoint-7/config": b"whole"}
    deleted = {"lock": b"", "checkpoint-7/config": b""}
    assert returned(found) == deleted | {f"gputide-half-written/{name}": data for name, data in aside.items()}
    assert "gputide-half-written/" in found.notes[0]


def test_a_checkpoint_that_was_deleted_to_make_room_for_a_half_written_one_comes_back(bench):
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
    bench.start("python", "-c", script, assignment=RESUMABLE)
    until(bench.folder.whole_copy("12.pt").exists)
    (bench.folder.work / "go").mkdir()
    bench.await_log("saving")
    assert returned(stop(bench)) == {"12.pt": b"whole", "gputide-half-written/13.pt": b""}


def test_a_checkpoint_that_is_too_large_to_return_does_not_delete_the_one_before(tmp_path, monkeypatch):
    monkeypatch.setattr(changed_files, "MAX_FOLDER_BYTES", 3)
    (folder := state_files.AttemptFolder(tmp_path)).work.mkdir(parents=True)
    (folder.work / "epoch7.pt").write_text("large")
    assert returned(changed_files.collect_to_resume(folder, {"epoch6.pt": (1, 1, 1)}, {})) == {}


def test_a_snapshot_has_whole_files_and_logs_as_far_as_they_go(bench, tmp_path):
    bench.start("python", "-c", IN_MID_SAVE.format(handler="signal.SIG_DFL"), assignment=RESUMABLE)
    until(bench.folder.whole_copy("out/model").exists)
    (bench.folder.work / "go").mkdir()
    bench.await_log("saving")
    until(bench.folder.appended_file.exists)
    expected = {"out/model": b"whole version 1", "train.log": b"epoch 1\n"}
    assert returned(changed_files.snapshot(bench.folder, {}, tmp_path)[0]) == expected


def test_a_running_task_cannot_have_a_file_outside_its_folder_copied(tmp_path):
    work, outside = tmp_path / "work", tmp_path / "outside"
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
    first, second = state_files.AttemptFolder(tmp_path / "first"), tmp_path / "second"
    for work in (first.work, second):
        (work / "was a folder").mkdir(parents=True)
        for name in ("kept", "deleted", "was a file", "was a folder/inner"):
            (work / name).write_text("input")
    before, work = changed_files.manifest(first.work), first.work
    for name in ("deleted", "was a file", "was a folder/inner"):
        (work / name).unlink()
    (work / "was a folder").rmdir()
    (work / "was a file").mkdir()
    for name in ("was a folder", "was a file/inner"):
        (work / name).write_text("new")
    os.utime(work / "was a folder", (1234.5, 1234.5))

    changes.apply(io.BytesIO(b"".join(changed_files.collect_to_resume(first, before, {}).tar())), second)
    contents = {name: (second / name).read_text() for name in changed_files.manifest(second)}
    assert contents == {"kept": "input", "was a folder": "new", "was a file/inner": "new"}
    assert (second / "was a folder").stat().st_mtime == 1234.5
