import subprocess

from tests.support.deployment import GPUTIDE, Site
from tests.support.waiting import until

WAITS_FOR_A_FILE = """
import os, time
print("before")
while not os.path.exists("go"):
    time.sleep(0.05)
print("after")
open("result", "w").write(os.environ["KEY"])
"""
USES_THE_CLIENT = """
from gputide.client import Client
client = Client()
print(client.wait(client.submit(command=["true"], time_seconds=60)["id"])["state"])
"""


def start(bo, host):
    task_id = bo.submit(host, WAITS_FOR_A_FILE, resumable=True, time_seconds=900, secrets={"KEY": "a secret"})
    bo.until_logged(task_id, b"before")
    return task_id


def assert_it_ends_unharmed(bo, host, task_id):
    (work,) = host.state_dir.glob("attempts/*/box/work")
    (work / "go").touch()
    task = bo.final(task_id)
    assert task["state"] == "completed"
    assert task["attempt"] == 1
    assert bo.log(task_id) == b"before\nafter\n"
    assert bo.get(f"tasks/{task_id}/outputs/result").text == "a secret"
    host.until_idle()


def test_a_releases_task_agent_cli_and_client_go_on_with_todays_server(release, tmp_path):
    with Site(tmp_path, program=release.program) as site:
        bo = site.borrower
        host = site.add_host()
        started_by_the_release = start(bo, host)
        site.upgrade()
        assert_it_ends_unharmed(bo, host, started_by_the_release)

        def released(*command):
            done = subprocess.run(command, env=site.cli_environment(), cwd=project, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout

        project = tmp_path / "project"
        project.mkdir()
        (project / "train.py").write_text("print('training'); open('model', 'w').write('trained')")
        assert released(*release.program, "run", "--", "python", "train.py") == "training\n"
        assert (project / "model").read_text() == "trained"
        assert host.name in released(*release.program, "hosts")
        assert started_by_the_release in released(*release.program, "show", started_by_the_release)
        assert "has finished" in released(*release.program, "notices")
        assert released(*release.python, "-c", USES_THE_CLIENT) == "completed\n"
        host.until_idle()

        # Today's agent takes over the release's state folder, with a task that is running under its supervisor.
        under_the_releases_supervisor = start(bo, host)
        released_version = host.get()["agent_version"]
        host.agent.kill()
        host.agent.command = [*GPUTIDE, *host.agent.command[len(release.program) :]]
        host.agent.start()
        until(lambda: host.get()["agent_version"] != released_version)
        assert_it_ends_unharmed(bo, host, under_the_releases_supervisor)
        assert bo.final(bo.submit(host, "pass"))["state"] == "completed"
        assert "Traceback" not in site.take_logs()
