"""Editing, running again, watching, crashing and resuming, on the data folder and on S3."""

import random
from contextlib import closing

from tests.support.deployment import Browser, run_command
from tests.support.servers import Link
from tests.support.waiting import until

MIB = 2**20
RUN = ("run", "--time", "5m", "--yes")
READS_ITS_INPUTS = "import glob; print(sum(len(open(name, 'rb').read()) for name in glob.glob('inputs/*')), {edit})"
TRAINS_AND_CRASHES = """
import os, pathlib, time
checkpoint = pathlib.Path("checkpoint")
if checkpoint.exists():
    print("resumed at step", checkpoint.read_text())
    raise SystemExit
checkpoint.write_text("3")
pathlib.Path("weights").write_bytes(os.urandom(3 * 2**20))
with open("loss.csv", "w") as losses:
    print("step,loss", "1,0.9", "2,0.5", "3,0.25", sep="\\n", file=losses, flush=True)
    print("training", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.05)
os.abort()
"""
CRASHES_WHILE_IT_SAVES = """
[ -e checkpoint-1 ] && echo found checkpoint-* && exit
mkdir checkpoint-1 && touch checkpoint-1/model checkpoint-1/optimizer && sleep 0.1
mkdir checkpoint-2 && touch checkpoint-2/model && exit 1
"""
IS_SAVING_AND_LOGGING = """
import os, time
with open("model", "w") as model, open("log", "w") as log:
    print("ha", end="", file=model, flush=True)
    for line in ("first", "second"):
        print(line, file=log, flush=True)
        print(line, flush=True)
        while not os.path.exists("go") or line == "second":
            time.sleep(0.05)
"""
OVERWRITES_ITS_CHECKPOINT = """
import os, time
number = 0
while not os.path.exists("go"):
    number += 1
    with open("checkpoint", "wb") as file:
        file.write(os.urandom(2 * 2**20))
    with open(f"sample-{number}", "w") as file:
        file.write(str(number))
    time.sleep(0.3)
"""


def write_inputs(project):
    """Write 12 MiB: two large files, of which one needs two chunks, and many small ones."""
    generator = random.Random(1)
    (project / "inputs").mkdir()
    sizes = [9 * MIB, 2 * MIB, *[1024] * 1024]
    for number, size_bytes in enumerate(sizes):
        (project / f"inputs/{number}").write_bytes(generator.randbytes(size_bytes))


def test_after_an_edit_only_the_edit_travels_and_is_stored(stored_site, project):
    site = stored_site
    host = site.add_host(relayed=True)
    write_inputs(project)
    (project / "train.py").write_text(READS_ITS_INPUTS.format(edit=1))
    assert f"{12 * MIB} 1\n" in site.says(*RUN, "python", "train.py", cwd=project)

    laptops_link = Link(site.port)
    site.url = laptops_link.url
    stored_before = site.stored_bytes()
    carried_before = host.link.carried_bytes
    (project / "train.py").write_text(READS_ITS_INPUTS.format(edit=2))
    assert f"{12 * MIB} 2\n" in site.says(*RUN, "python", "train.py", cwd=project)
    laptops_link.close()
    assert laptops_link.carried_bytes < MIB / 4
    assert host.link.carried_bytes - carried_before < MIB / 4
    assert site.stored_bytes() - stored_before < MIB / 4

    for task in site.borrower.results("tasks/"):
        site.borrower.ok("DELETE", f"tasks/{task['id']}/files/")
    assert site.stored_bytes() == 0
    host.until_idle()
    host.update(turnover_seconds=0)  # Any change brings the next heartbeat forward.
    until(lambda: not list(host.state_dir.glob("gputide-cache/contents-*")))


def test_a_running_task_is_watched_and_then_resumed_after_its_crash(stored_site, prepared, project):
    site = stored_site
    host = site.add_host(relayed=True)
    (project / "train.py").write_text(TRAINS_AND_CRASHES)
    task_id = site.json(*RUN, "--detach", "python", "train.py", cwd=project)["id"]
    site.borrower.until_logged(task_id, b"training")
    site.borrower.until(task_id, state="running")

    browser = Browser(site)
    browser.set_password(prepared.password_paths["bo"], "a long enough password")
    until(lambda: "loss goes from 0.9 to 0.25" in browser.get(f"/tasks/{task_id}/now/").text)
    assert host.link.carried_bytes < MIB

    said = site.says("download", task_id, cwd=project)
    assert "Still being written, and fetched as far as they go: loss.csv." in said
    assert (project / "loss.csv").read_text().endswith("3,0.25\n")
    assert (project / "weights").stat().st_size == 3 * MIB
    assert site.borrower.results(f"tasks/{task_id}/outputs/") == []

    host.create_go_file()
    assert site.borrower.final(task_id)["state"] == "failed"
    assert host.link.carried_bytes < 4 * MIB
    assert "resumed at step 3" in site.says("rerun", "--resume", task_id, cwd=project)


def test_a_checkpoint_that_is_overwritten_again_and_again_is_kept_once(stored_site):
    site = stored_site
    bo = site.borrower
    host = site.add_host()
    task_id = bo.submit(host, OVERWRITES_ITS_CHECKPOINT, resumable=True)
    saved_versions = set()

    def has_saved_several_versions():
        outputs = bo.results(f"tasks/{task_id}/outputs/")
        saved_versions.update(output["sha256"] for output in outputs if output["path"] == "checkpoint")
        return len(saved_versions) >= 4

    until(has_saved_several_versions)
    host.create_go_file()
    bo.final(task_id)
    assert site.stored_bytes() == sum(output["size_bytes"] for output in bo.results(f"tasks/{task_id}/outputs/"))


def test_a_task_that_resumes_after_a_crash_does_not_get_the_half_written_checkpoint(site, project):
    site.add_host()
    crashed = site.cli(*RUN, "--", "sh", "-c", CRASHES_WHILE_IT_SAVES, cwd=project)
    assert "'checkpoint-2' seems half written" in crashed.stdout
    assert (project / "checkpoint-2/model").exists()
    task_id = site.borrower.results("tasks/")[0]["id"]
    assert site.says("rerun", "--resume", task_id, cwd=project).endswith("found checkpoint-1\n")


def test_a_file_that_is_being_written_replaces_only_its_own_beginning(site, project):
    bo = site.borrower
    host = site.add_host()
    (project / "model").write_text("whole")
    task_id = site.json(*RUN, "--detach", "--", "python", "-c", IS_SAVING_AND_LOGGING, cwd=project)["id"]
    bo.until_logged(task_id, b"first")
    bo.until(task_id, state="running")
    site.says("download", task_id, cwd=project)
    host.create_go_file()
    bo.until_logged(task_id, b"second")
    site.says("download", task_id, cwd=project)
    contents = {path.name: path.read_text() for path in project.iterdir()}
    assert contents == {"model": "whole", f"model.{task_id}": "ha", "log": "first\nsecond\n", "go": ""}

    (project / "log").write_text("my notes")
    bo.cancel(task_id)
    bo.final(task_id)
    site.says("download", task_id, cwd=project)
    assert (project / "log").read_text() == "my notes"
    assert len(list(project.glob("model*"))) == 2


def test_files_with_the_same_content_are_fetched_once(site, project):
    site.add_host()
    script = "head -c 2000000 /dev/urandom > first && cp first second && cp first third"
    with closing(Link(site.port)) as link:
        environment = site.cli_environment() | {"GPUTIDE_URL": link.url}
        result = run_command([*site.program, *RUN, "--", "sh", "-c", script], env=environment, cwd=project)
    assert result.returncode == 0, result.stderr
    assert (project / "third").read_bytes() == (project / "first").read_bytes()
    assert link.carried_bytes < 3_000_000
