"""`gputide demo`."""

import os
import re
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.demo import demo
from tests.support.deployment import clean_environment, run_command
from tests.support.waiting import processes_with, until


@pytest.mark.parametrize("sandboxed", [True, False], ids=["with bubblewrap", "without"])
def test_the_demo_runs_tasks_takes_one_more_and_leaves_nothing(tmp_path, sandboxed):
    real_data_dir = tmp_path / "real"
    variables = {"GPUTIDE_DATA_DIR": str(real_data_dir)}
    if sandboxed:
        needs.sandbox()
        path = os.environ["PATH"]
    else:
        # This PATH has what an agent needs, but no bubblewrap.
        for name in ("rm", "chmod", "du"):
            (tmp_path / name).symlink_to(needs.program(name))
        path = str(tmp_path)

    with demo(tmp_path, PATH=path, **variables) as site:
        assert "simulated" in site.output
        if sandboxed:
            assert "UNCONFINED" not in site.output
        else:
            assert "UNCONFINED" in site.output

        # Whatever did not really run is labelled as generated.
        tasks = site.api.results("tasks/", limit=200)
        assert {"scheduled", "completed"} < {task["state"] for task in tasks}
        for task in tasks:
            if task["ended_at"] and "generated" not in task["name"]:
                assert site.api.log(task["id"]), task
        assert "generated" in httpx.get(f"{site.url}/accounts/login/").text
        quote = site.api.ok("POST", "quotes/", {"command": ["python", "train.py", "--epochs", "99"]})
        assert quote["prediction"]["runs"] > 9

        suggested_command = re.search(r"cd (\S+) .*TOKEN=.*", site.output)
        project = Path(suggested_command[1])
        env = clean_environment(HOME=str(tmp_path), **variables)
        result = run_command(["sh", "-c", f"{suggested_command[0]} --epochs 1"], env=env)
        assert result.returncode == 0, result.stderr
        assert (project / "model.json").exists()

        host = next(host for host in site.api.results("hosts/") if host["name"] != "workstation")
        site.api.ok("POST", f"hosts/{host['id']}/reclaim/", {"mode": "now"})
        agents_before = len(processes_with(site.url))
        until(lambda: site.api.delete(f"hosts/{host['id']}/").is_success)
        until(lambda: len(processes_with(site.url)) < agents_before)
        result = run_command(["sh", "-c", f"{suggested_command[0]} --epochs 1"], env=env)
        assert result.returncode == 0, result.stderr

    assert not project.parent.exists()
    assert not real_data_dir.exists()
    assert processes_with(site.url) == []
