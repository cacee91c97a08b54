"""An engineer brings a project up on someone else's machine, with no account there."""

import os
import re
from contextlib import closing, suppress

import httpx
import pytest
from playwright.sync_api import expect

from gputide.core.units import DAY, HOUR
from tests.support import needs
from tests.support.deployment import Process
from tests.support.deployment.clients import from_now
from tests.support.index import TASK_PYTHON_VERSION
from tests.support.pausing import add_pausing_host
from tests.support.projects import pyproject, run_uv, write_files
from tests.support.servers import Link, free_port
from tests.support.sessions import OpenSsh, Terminal
from tests.support.waiting import until

NIGHT_SECONDS = 13 * HOUR
# At ten steps a second, these take 31 hours.
STEPS = 1_116_000
# benchmarks/edits.py sends an edit in a folder of 2 GB.
DATA_BYTES = 50_000_000

# It has two mistakes, and saves no checkpoint. A file named `go` takes it to its last steps, in place of the hours.
TRAIN = """
import pathlib, sys, time
from tensorboard.summary import Writer

steps = int(sys.argv[2])
writer = Writer("runs")
for step in range(3):
    writer.add_scalar("loss", 1 / step, step)
writer.flush()

sample = pathlib.Path("sample.txt")
step = int(sample.read_text()) if sample.exists() else 0
print("beginning after step", step)
due_at = time.monotonic()
while step < steps:
    step += 1
    print(f"step {step}/{steps}")
    pathlib.Path("draft").write_text(str(step))
    pathlib.Path("draft").replace(sample)
    if pathlib.Path("go").exists():
        step = max(step, steps - 3)
    if step == steps - 1 > 0:
        print(learning_rate)
    due_at = max(due_at + 0.1, time.monotonic() - 2)
    time.sleep(max(0, due_at - time.monotonic()))
pathlib.Path("model.txt").write_text("trained")
"""
COMMAND = ["--", "sh", "-c", f"tensorboard --logdir runs --load_fast false & python train.py --steps {STEPS}"]


def json_at(url, **options):
    with suppress(httpx.HTTPError, ValueError):
        return httpx.get(url, **options).json()
    return None


def logged_steps(site, task_id):
    return [int(step) for step in re.findall(rb"^step (\d+)/", site.borrower.log(task_id), re.MULTILINE)]


def mend_as_an_editor_would(openssh, name, folder):
    """VS Code's Remote-SSH pipes a script into a shell that has no terminal, with a SOCKS port, and copies files."""
    editor = openssh.run("ssh", "-T", "-D", f"127.0.0.1:{free_port()}", name, "bash", input="uname -s; pwd")
    assert editor.stdout == "Linux\n/task\n"
    (folder / "mended.py").write_text(TRAIN.replace("1 / step", "1 / (step + 1)"))
    assert openssh.run("scp", folder / "mended.py", f"{name}:train.py").returncode == 0


def mend_a_crash_in_a_shell(site, project, scratch):
    openssh = OpenSsh(site, scratch)
    with Terminal([*site.program, "shell"], env=site.cli_environment(), cwd=project) as terminal:
        task_id = re.search(r"Submitted as task (\w+)", terminal.expect("$ ", seconds=300))[1]
        terminal.type("echo GPU $CUDA_VISIBLE_DEVICES; python train.py --steps 0\r")
        assert "GPU 0" in terminal.expect("ZeroDivisionError")
        mend_as_an_editor_would(openssh, f"{task_id}.gputide", scratch)
        terminal.type("python train.py --steps 0 && rm -r runs model.txt; exit\r")
        terminal.expect("Brought back 1 file")
        assert terminal.exit_code() == 0
    assert "1 / (step + 1)" in (project / "train.py").read_text()
    assert site.borrower.task(task_id)["state"] == "completed"


def measure_the_pace(site, project):
    assert "add --check" in site.says("run", "--dry-run", *COMMAND, cwd=project)

    direct_url = site.url
    with closing(Link(site.port)) as laptops_link:
        site.url = laptops_link.url
        report = site.says("run", "--check-time", "20s", *COMMAND, cwd=project)
        site.url = direct_url
    assert f"It counts up to {STEPS:,}" in report
    assert laptops_link.carried_bytes < DATA_BYTES / 50

    quote = site.json("run", "--dry-run", *COMMAND, cwd=project)
    assert quote["prediction"]["basis"] == "trial"
    assert quote["prediction"]["expected_seconds"] == pytest.approx(31 * HOUR, rel=0.15)
    assert len(quote["pieces"]) == 3


def watch_tensorboard_and_fetch_a_sample(site, task_id, scratch):
    port = free_port()
    forward = Process([*site.program, "forward", task_id, f"{port}:6006"], site.cli_environment(), scratch / "forward")
    try:
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars"
        curve = forward.until(lambda: json_at(url, params={"run": ".", "tag": "loss"}))
    finally:
        forward.kill()
    assert [round(loss, 2) for _, _, loss in curve] == [1, 0.5, 0.33]

    step_before = until(lambda: logged_steps(site, task_id)[1:])[-1] - 1
    (scratch / "samples").mkdir()
    site.says("download", task_id, cwd=scratch / "samples")
    assert int((scratch / "samples/sample.txt").read_text()) >= step_before


def pause_for_the_day(site, nights, task_id):
    """The morning and the evening are brought forward by moving the ends of the windows."""
    site.owner.ok("PATCH", f"windows/{nights[0]['id']}/", {"end": from_now(8)})
    site.borrower.until(task_id, state="scheduled", reason="paused")
    step_at_pause = logged_steps(site, task_id)[-1]

    site.owner.ok("PATCH", f"windows/{nights[1]['id']}/", {"start": from_now(0)})
    until(lambda: logged_steps(site, task_id)[-1] > step_at_pause)
    steps = logged_steps(site, task_id)
    assert steps == list(range(1, len(steps) + 1))


def crash_and_run_again_from_the_files(site, host, project, task_id):
    host.create_go_file()
    assert site.borrower.final(task_id)["state"] == "failed"
    assert "NameError" in site.says("logs", task_id)

    script = project / "train.py"
    script.write_text(script.read_text().replace("learning_rate", "'nearly done'"))
    rerun = site.json("run", "--yes", "--after", f"{task_id}:final", *COMMAND, cwd=project)
    assert rerun["state"] == "completed"
    assert logged_steps(site, rerun["id"]) == [STEPS]
    return rerun["id"]


def test_the_engineer_takes_a_project_from_a_shell_through_three_nights_to_a_colleague(site, index, project, tmp_path):
    needs.pausing()
    index.download_for_tasks("tensorboard")
    host = add_pausing_host(site, "--package-index", index.url, lend=False)
    nights = [host.lend(start=from_now(days * DAY), seconds=days * DAY + NIGHT_SECONDS) for days in range(4)]
    settings = pyproject("tensorboard").replace(">=3.10", f"~={TASK_PYTHON_VERSION}")
    write_files(project, {"pyproject.toml": settings, "train.py": TRAIN})
    (project / "data.bin").write_bytes(os.urandom(DATA_BYTES))
    run_uv(project, index, "lock")

    mend_a_crash_in_a_shell(site, project, tmp_path)
    measure_the_pace(site, project)
    task_id = site.json("run", "--detach", "--grace", "1s", *COMMAND, cwd=project)["id"]
    watch_tensorboard_and_fetch_a_sample(site, task_id, tmp_path)
    pause_for_the_day(site, nights, task_id)
    rerun_id = crash_and_run_again_from_the_files(site, host, project, task_id)

    site.says("share", rerun_id, "olga")
    (tmp_path / "colleague").mkdir()
    site.says("download", rerun_id, user=site.owner, cwd=tmp_path / "colleague")
    assert (tmp_path / "colleague/model.txt").read_text() == "trained"


def test_the_engineer_works_in_jupyterlab_and_the_notebook_comes_home(site, index, project, chromium):
    needs.sandbox()
    index.download_for_tasks("jupyterlab")
    site.add_host("--package-index", index.url)
    write_files(project, {"requirements.txt": "six\n"})
    with Terminal([*site.program, "jupyter"], env=site.cli_environment(), cwd=project) as terminal:
        terminal.expect("http://127.0.0.1:", seconds=400)
        address = "http://127.0.0.1:" + terminal.expect("\n").strip()
        assert httpx.get(address.partition("/lab")[0] + "/api/contents").status_code == 403

        with closing(chromium.stranger()) as page:
            page.goto(address)
            page.locator(".jp-LauncherCard[data-category=Notebook]").click(timeout=60_000)
            expect(page.get_by_text("| Idle")).to_be_visible(timeout=60_000)
            page.locator(".jp-Notebook .cm-content").first.fill("import six; open('answer', 'w').write('42') + 40")
            page.keyboard.press("Shift+Enter")
            expect(page.locator(".jp-OutputArea-output")).to_have_text("42", timeout=60_000)
        terminal.type("\x03")
        terminal.expect("Brought back")
        assert terminal.exit_code() == 0
    assert (project / "answer").read_text() == "42"
    assert (project / "Untitled.ipynb").exists()
