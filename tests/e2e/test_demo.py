import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.demo import demo
from tests.support.deployment import clean_environment
from tests.support.waiting import processes_with


@pytest.mark.parametrize("sandboxed", [True, False], ids=["with bubblewrap", "without"])
def test_the_demo_runs_tasks_takes_one_more_and_leaves_nothing(tmp_path, sandboxed):
    variables = {"GPUTIDE_DATA_DIR": str(tmp_path / "real")}
    if sandboxed:
        needs.sandbox()
    else:
        for name in ("rm", "chmod", "du"):
            (tmp_path / name).symlink_to(needs.program(name))
    with demo(tmp_path, PATH=os.environ["PATH"] if sandboxed else str(tmp_path), **variables) as site:
        assert ("simulated" in site.said, "UNCONFINED" in site.said) == (True, not sandboxed)
        tasks = site.api.ok("GET", "tasks/", limit=200)["results"]
        assert {"scheduled", "completed"} < {task["state"] for task in tasks}
        assert all("generated" in task["name"] for task in tasks if task["ended_at"] and not site.api.log(task["id"]))
        quote = site.api.ok("POST", "quotes/", {"command": ["python", "train.py", "--epochs", "99"]})
        assert (quote["prediction"]["runs"] > 9, "generated" in httpx.get(f"{site.url}/accounts/login/").text) == (
            True,
            True,
        )
        line, project = re.search(r"cd (\S+) .*TOKEN=.*", site.said).group(0, 1)
        env = clean_environment(HOME=str(tmp_path), **variables)
        done = subprocess.run(["sh", "-c", f"{line} --epochs 1"], env=env, capture_output=True, text=True, timeout=90)
        assert (done.returncode, Path(project, "model.json").exists()) == (0, True), done.stderr
    assert (Path(project).parent.exists(), (tmp_path / "real").exists()) == (False, False)
    assert processes_with(site.url) == []
