"""An agent's state folder that is copied or deleted."""

import shutil
import subprocess

from tests.support.deployment import Process
from tests.support.waiting import processes_with, until

WAITS_FOR_GO = """
import os, time
print("running", flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def notices_of(user):
    return " ".join(notice["body"] for notice in user.results("notices/"))


def test_a_copy_is_refused_and_runs_nothing_and_the_owner_is_told(site, marker, tmp_path):
    host = site.add_host("--unconfined")
    running = site.borrower.submit(host, WAITS_FOR_GO, marker)
    site.borrower.until_logged(running, b"running")

    copy = tmp_path / "copy"
    subprocess.run(["cp", "-a", host.state_dir, copy], check=True)
    command = [copy if word == host.state_dir else word for word in host.agent.command]
    twin = Process(command, host.agent.env, tmp_path / "twin.log")
    try:
        twin.until(lambda: "Another agent is serving" in twin.log.read_text())
        assert "A second agent" in notices_of(site.owner)
        host.create_go_file()
        assert site.borrower.final(running)["attempt"] == 1
        assert site.borrower.task(running)["state"] == "completed"

        next_task = site.borrower.run(host, "import os; print(os.getcwd())")
        assert str(host.state_dir) in site.borrower.log(next_task["id"]).decode()
        assert "Starting task" not in twin.log.read_text()
    finally:
        twin.kill()


def test_an_agent_whose_folder_is_deleted_says_why_and_its_task_is_booked_again(site, marker):
    host = site.add_host()
    task_id = site.borrower.submit(host, WAITS_FOR_GO, marker, host=None)
    site.borrower.until_logged(task_id, b"running")
    spare = site.add_host()

    def is_deleted():
        shutil.rmtree(host.state_dir, ignore_errors=True)
        return not host.state_dir.exists()

    until(is_deleted)
    assert host.agent.popen.wait(60) != 0
    assert "state folder was deleted" in host.agent.log.read_text()
    assert "state folder was deleted" in notices_of(site.owner)
    assert host.get()["status"] == "offline"

    site.borrower.until(task_id, state="running", host=spare.id)
    spare.create_go_file()
    assert site.borrower.final(task_id)["state"] == "completed"
    assert not processes_with(marker)
