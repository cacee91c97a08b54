import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.deployment import GPUTIDE, Api, Process, clean_environment
from tests.support.servers import free_port
from tests.support.waiting import processes_with, until


@pytest.mark.parametrize("sandboxed", [True, False], ids=["with bubblewrap", "without"])
def test_the_demo_runs_tasks_takes_one_more_and_leaves_nothing(tmp_path, sandboxed):
    env, port = clean_environment(HOME=str(tmp_path), GPUTIDE_DATA_DIR=str(tmp_path / "real")), free_port()
    if sandboxed:
        needs.sandbox()
    else:
        for name in ("rm", "chmod", "du"):
            (tmp_path / name).symlink_to(needs.program(name))
    path = {"PATH": os.environ["PATH"] if sandboxed else str(tmp_path)}
    demo = Process([*GPUTIDE, "demo", "--port", str(port)], env | path, tmp_path / "demo.log")
    try:
        said = until(lambda: demo.is_alive() and "Ctrl-C" in demo.log.read_text() and demo.log.read_text(), 240)
        assert ("simulated" in said, "UNCONFINED" in said) == (True, not sandboxed)
        line, project, token = re.search(r"cd (\S+) .*TOKEN=(\S+) .*", said).group(0, 1, 2)
        api = Api(f"http://127.0.0.1:{port}", token)
        tasks = api.ok("GET", "tasks/", limit=200)["results"]
        assert {"scheduled", "completed"} < {task["state"] for task in tasks}
        assert all("generated" in task["name"] for task in tasks if task["ended_at"] and not api.log(task["id"]))
        assert (
            api.ok("POST", "quotes/", {"command": ["python", "train.py", "--epochs", "99"]})["prediction"]["runs"] > 9
        )
        assert "generated" in httpx.get(f"http://127.0.0.1:{port}/accounts/login/").text
        done = subprocess.run(["sh", "-c", f"{line} --epochs 1"], env=env, capture_output=True, text=True, timeout=90)
        assert (done.returncode, Path(project, "model.json").exists()) == (0, True), done.stderr
    finally:
        demo.popen.terminate()
        demo.popen.wait()
    assert (Path(project).parent.exists(), (tmp_path / "real").exists()) == (False, False)
    assert processes_with(f"http://127.0.0.1:{port}") == []
