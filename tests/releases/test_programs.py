"""A release's agent, command line and client keep working with today's server."""

from tests.support.deployment import GPUTIDE, Site, run_command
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


def start_waiting_task(bo, host):
    task_id = bo.submit(host, WAITS_FOR_A_FILE, resumable=True, time_seconds=900, secrets={"KEY": "a secret"})
    bo.until_logged(task_id, b"before")
    return task_id


def assert_it_ends_unharmed(bo, host, task_id):
    host.create_go_file()
    task = bo.final(task_id)
    assert task["state"] == "completed"
    assert task["attempt"] == 1
    assert bo.log(task_id) == b"before\nafter\n"
    assert bo.output(task_id, "result") == "a secret"
    host.until_idle()


def test_a_releases_task_agent_cli_and_client_go_on_with_todays_server(release, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    with Site(tmp_path, program=release.program) as site:
        bo = site.borrower
        host = site.add_host()
        started_by_the_release = start_waiting_task(bo, host)
        site.upgrade()
        assert_it_ends_unharmed(bo, host, started_by_the_release)

        def run_in_project(*command):
            result = run_command(command, env=site.cli_environment(), cwd=project)
            assert result.returncode == 0, result.stderr
            return result.stdout

        (project / "train.py").write_text("print('training'); open('model', 'w').write('trained')")
        assert run_in_project(*release.program, "run", "--", "python", "train.py") == "training\n"
        assert (project / "model").read_text() == "trained"
        assert host.name in run_in_project(*release.program, "hosts")
        assert started_by_the_release in run_in_project(*release.program, "show", started_by_the_release)
        assert "has finished" in run_in_project(*release.program, "notices")
        assert run_in_project(*release.python, "-c", USES_THE_CLIENT) == "completed\n"
        # The release's agent gets a folder from today's command line as a tar, and the tar has its links and modes.
        (project / "start.sh").write_text("#!/bin/sh\ncat latest")
        (project / "start.sh").chmod(0o755)
        (project / "latest").symlink_to("model")
        assert run_in_project(*GPUTIDE, "run", "--", "./start.sh") == "trained"
        host.until_idle()

        # Today's agent takes over the release's state folder, with a task that is running under its supervisor.
        under_the_releases_supervisor = start_waiting_task(bo, host)
        released_version = host.get()["agent_version"]
        host.agent.kill()
        agent_arguments = host.agent.command[len(release.program) :]
        host.agent.command = [*GPUTIDE, *agent_arguments]
        host.agent.start()
        until(lambda: host.get()["agent_version"] != released_version)
        assert_it_ends_unharmed(bo, host, under_the_releases_supervisor)
        assert bo.run(host, "pass")["state"] == "completed"
        site.assert_no_traceback()
