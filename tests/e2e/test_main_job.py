"""The main job, from the command line: an owner lends a host, and a borrower runs a project on it."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.deployment import Process, clean_environment, run_command
from tests.support.waiting import until

TRAIN = """
import pathlib, sys, time
print("training on", pathlib.Path("data/set.txt").read_text())
time.sleep(float(sys.argv[1]))
pathlib.Path("out").mkdir(exist_ok=True)
pathlib.Path("out/model.txt").write_text("weights")
"""
UNTIL_STOPPED = """
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
for name in ("edited.txt", "untouched.txt"):
    pathlib.Path(name).write_text("the task's")
print("ready")
time.sleep(600)
"""
# It writes 200 MB with no newline, and then crashes when it is told to stop.
FLOODS_ITS_LOG = """
import signal, sys
for n in range(200):
    sys.stdout.write(f"\\r{n:4}%" * 166_667)
print("flood over")
signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
print("waiting")
signal.pause()
"""


@pytest.fixture
def project(project):
    (project / "data").mkdir()
    files = {
        "train.py": TRAIN,
        "data/set.txt": "cats",
        ".gitignore": "*.log",
        "a.log": "",
        "edited.txt": "",
        "untouched.txt": "",
    }
    for name, text in files.items():
        (project / name).write_text(text)
    return project


def restore_default_sigint():
    """A suite that was started in the background passes on an ignored SIGINT, which a terminal would not."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_attached_run(site, project):
    """Start `gputide run` on a new host. Once its task has printed a line, return the process and the task's id."""
    cli = subprocess.Popen(
        [*site.program, "run", "--host", site.add_host().name, "--", "python", "-c", UNTIL_STOPPED],
        env=site.cli_environment(),
        cwd=project,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_default_sigint,
    )
    assert cli.stdout.readline() == "ready\n"
    newest_task = site.borrower.results("tasks/")[0]
    return cli, newest_task["id"]


def test_an_owner_lends_a_borrower_runs_and_the_quote_learns(each_site, project):
    site = each_site
    newcomer = site.prepared_user("sam")
    command = shlex.split(site.cli("add-host", "pasted", user=site.owner).stdout)
    assert command[:3] == ["gputide", "agent", "run"]
    host = site.add_host(lend=False)
    around_the_clock = "Mon-Sun 19:00-08:00; Mon-Sun 08:00-19:00"
    lent = site.cli("lend", host.name, around_the_clock, "--tz", "Asia/Tokyo", user=site.owner)
    assert lent.returncode == 0, lent.stderr

    def run(work, *options):
        arguments = ["--host", host.name, "--work-units", str(work), *options, "--", "python", "train.py", str(work)]
        return site.cli("run", *arguments, cwd=project, user=newcomer)

    first = run(0.3)
    assert first.returncode == 0, first.stderr
    assert first.stdout == "training on cats\n", first.stderr
    assert (project / "out/model.txt").read_text() == "weights"
    assert "no history" in first.stderr
    assert "Left out: a.log" in first.stderr
    assert run(0.6).returncode == 0
    assert run(1.2).returncode == 0

    def prediction(work):
        return json.loads(run(work, "--dry-run", "--json").stdout)["prediction"]

    until(lambda: prediction(1)["basis"] == "trained", every=1)
    small = prediction(1)
    large = prediction(100)
    assert small["runs"] == 3
    assert large["expected_seconds"] > 4 * small["expected_seconds"]
    assert large["reserved_seconds"] > small["reserved_seconds"]


def test_run_exits_with_the_tasks_code_and_its_bytes_arrive_unchanged(site, project):
    host = site.add_host()
    script = r"import os, time; os.write(1, b'\0\xff\xc3'); time.sleep(0.6); os.write(1, b'\xa9<script>'); exit(3)"
    command = [*site.program, "run", "--host", host.name, "--time", "4:00", "python", "-c", script]
    result = subprocess.run(command, env=site.cli_environment(), cwd=project, capture_output=True, check=False)
    assert result.returncode == 3
    assert result.stdout == b"\0\xff\xc3\xa9<script>"
    assert b"for 4 minutes" in result.stderr
    assert b"failed. Exited with code 3" in result.stderr


def test_a_stopped_task_brings_its_files_back_without_overwriting_an_edit(site, project):
    cli, task_id = start_attached_run(site, project)
    (project / "edited.txt").write_text("mine")
    assert "Extended by 5 minutes" in site.cli("extend", task_id, "5").stderr
    assert site.cli("cancel", task_id).returncode == 0
    _, output = cli.communicate(timeout=60)
    assert cli.returncode == 1
    assert site.borrower.task(task_id)["exit_code"] == 0
    assert "edited.txt differs from the one here, which is kept" in output
    assert (project / "edited.txt").read_text() == "mine"
    assert (project / f"edited.{task_id}.txt").read_text() == "the task's"
    assert (project / "untouched.txt").read_text() == "the task's"

    (project / "untouched.txt").write_text("mine too")
    assert site.cli("download", task_id, cwd=project).returncode == 0
    assert (project / "untouched.txt").read_text() == "mine too"
    assert len(list(project.glob("edited.*"))) == 2


def test_ctrl_c_detaches_and_says_how_to_cancel(site, project):
    cli, task_id = start_attached_run(site, project)
    cli.send_signal(signal.SIGINT)
    _, output = cli.communicate(timeout=60)
    assert f"gputide cancel {task_id}" in output
    assert cli.returncode == 130
    assert not site.borrower.until(task_id, state="running")["final"]
    assert task_id in site.cli("ls").stdout
    assert site.cli("logs", task_id).stdout == "ready\n"
    assert "Running on" in site.cli("show", task_id).stdout


def test_when_nothing_fits_the_cli_says_why_and_books_only_with_consent(site, project):
    host = site.add_host(lend=False)
    options = ["run", "--host", host.name, "--detach"]
    assert "The most is 1" in site.cli(*options, "--gpus", "2", "--yes", "true", cwd=project).stderr
    assert "'--time': It may be at most 30 days" in site.cli(*options, "--time", "40d", "true", cwd=project).stderr
    unasked = site.cli(*options, "true", cwd=project)
    assert unasked.returncode == 1
    assert f"You chose the host {host.name}, which has no lent time" in unasked.stderr
    task_id = site.cli(*options, "--yes", "true", cwd=project).stdout.strip()
    site.borrower.until(task_id, reason="no_lent_time")
    site.cli("lend", host.name, "--until", "now+3h", "--cpus", "1", user=site.owner)
    assert site.borrower.final(task_id)["state"] == "completed"
    assert host.get()["cpus"] == 1


def test_login_saves_a_token_for_its_own_server_only(site, tmp_path):
    env = clean_environment(XDG_CONFIG_HOME=str(tmp_path), HOME=str(tmp_path))

    def cli(*arguments, env=env, **options):
        return run_command([*site.program, *arguments], env=env, **options)

    assert "unknown" in cli("login", site.url, input="wrong\n").stderr
    assert "as bo" in cli("login", site.url, input=f"{site.borrower.token}\n").stderr
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("login.json")] == [0o600]
    assert cli("hosts").returncode == 0
    assert "not logged in" in cli("hosts", env=env | {"GPUTIDE_URL": f"{site.url}/other"}).stderr


def test_a_flood_of_carriage_returns_is_followed_live_bounded_and_keeps_the_traceback(site):
    task_id = site.borrower.submit(site.add_host(), FLOODS_ITS_LOG)
    tail = f"tasks/{task_id}/log/?offset=200000000"
    until(lambda: site.borrower.get(tail).content.endswith(b"flood over\nwaiting\n"), every=0.2)
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)
    log = site.borrower.log(task_id)
    assert log[:6] == b"\r   0%"
    assert len(log) < 11 * 2**20
    assert log.endswith(b"ZeroDivisionError: division by zero\n")


def test_an_output_link_that_leaves_the_folder_is_noted_in_the_log(site):
    task_id = site.borrower.submit(site.add_host(), "import os; os.symlink('/etc/hostname', 'out'); open('in', 'w')")
    site.borrower.final(task_id)
    assert [row["path"] for row in site.borrower.results(f"tasks/{task_id}/outputs/")] == ["in"]
    assert b"'out' was not returned" in site.borrower.log(task_id)


@pytest.mark.parametrize("own_site", ["embedded"], indirect=True)
def test_runserver_serves_the_whole_service(own_site, request):
    site = own_site
    site.server.kill()
    command = [sys.executable, request.config.rootpath / "manage.py", "runserver", "--noreload", str(site.port)]
    site.server = Process(command, site.env, site.folder / "runserver.log")
    site.await_server()
    assert site.borrower.run(site.add_host(), "print(1)")["state"] == "completed"
