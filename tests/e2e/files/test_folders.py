"""A task's folder as trainers really use it: with links, empty folders, modes, times and saves of several files."""

import stat

import pytest

# The first attempt saves twice, and is stopped in its third save. The second says what it finds.
SAVES_IN_FOLDERS = """
import os, sys, time
from pathlib import Path
if os.environ["GPUTIDE_ATTEMPT"] == "1":
    Path("samples").mkdir()
    Path("key").write_text("private")
    Path("key").chmod(0o600)
    for step in (9, 10, 11):
        folder = Path(f"out/step_{step}")
        folder.mkdir()
        if step == 11:
            if sys.argv[1] == "with one file":
                (folder / "weights").write_text("11")
            print("in mid-save")
            time.sleep(600)
        for name in ("weights", "state"):
            (folder / name).write_text(str(step))
        for link, target in {"latest": folder.resolve(), "best": f"{folder}/weights"}.items():
            Path(link).unlink(missing_ok=True)
            Path(link).symlink_to(target)
        time.sleep(0.05)
print("newest", max(Path("out").iterdir(), key=os.path.getmtime))
print("latest", Path("latest/state").read_text(), "best", os.readlink("best"))
print("samples", Path("samples").is_dir(), "key", oct(Path("key").stat().st_mode))
"""
CRASHES_AFTER_EACH_STEP = """
import sys
from pathlib import Path
step = len(list(Path().glob("step*"))) + 1
Path(f"step{step}").write_text(" ".join(sys.argv[1:]))
print("did step", step)
sys.exit(0 if step == 3 else 1)
"""


@pytest.mark.parametrize("how_far", ["with one file", "with none"])
def test_a_folder_is_the_same_after_a_resume_and_at_home(site, project, how_far):
    host = site.add_host()
    (project / "out/step_0").mkdir(parents=True)
    (project / "out/step_0/weights").write_text("an input, and so the oldest")
    (project / "train.py").write_text(SAVES_IN_FOLDERS)
    options = ["-d", "--resumable", "--time", "20m", "--host", host.name]
    task_id = site.json("run", *options, "python", "train.py", how_far, cwd=project)["id"]
    site.borrower.until_logged(task_id, b"in mid-save")
    host.reclaim_now()
    site.borrower.until(task_id, state="pending")
    site.owner.ok("DELETE", f"hosts/{host.id}/reclaim/")

    assert site.borrower.final(task_id)["state"] == "completed"
    log = site.borrower.log(task_id).decode()
    assert "newest out/step_10" in log
    assert "latest 10 best out/step_10/weights" in log
    assert "samples True key 0o100600" in log

    site.says("download", task_id, cwd=project)
    assert str((project / "latest").readlink()) == "out/step_10"
    assert (project / "best").is_symlink()
    assert (project / "samples").is_dir()
    assert stat.S_IMODE((project / "key").stat().st_mode) == 0o600
    assert not (project / "out/step_11").exists()
    for older, newer in (("out/step_9", "out/step_10"), ("out/step_9/state", "out/step_10/state")):
        assert (project / newer).stat().st_mtime - (project / older).stat().st_mtime >= 0.04
    assert site.borrower.output(task_id, "best") == "10"


def test_a_task_is_resumed_from_the_files_of_each_crash(site, project):
    host = site.add_host()
    (project / "train.py").write_text(CRASHES_AFTER_EACH_STEP)
    options = ["-d", "--resumable", "--resume-args=--resume", "--time", "20m", "--host", host.name]
    task_id = site.json("run", *options, "python", "train.py", cwd=project)["id"]
    for _ in range(2):
        assert site.borrower.final(task_id)["state"] == "failed"
        task_id = site.json("rerun", task_id, "--resume", "-d")["id"]
    assert site.borrower.final(task_id)["state"] == "completed"
    assert site.borrower.output(task_id, "step3") == "--resume"
