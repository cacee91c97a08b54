import json
import subprocess
import sys
from pathlib import Path

from tests.support.deployment import clean_environment

ONE_OF_EACH_KIND = {
    "gputide agent run: --simulate-gpus with a value",
    "route agent/v1/heartbeat",
    "POST /api/v1/tasks/: application/json body.time_seconds is integer",
    "GET /api/v1/tasks/{id}/: reply 200.promised_start",
    "message Assignment.gpu_uuids",
    "gputide.client.Client.task(task at 1)",
    "gputide.client.Task[state]",
    "setting GPUTIDE_PUBLIC_URL",
}


def surface(python, folder):
    script = Path(__file__).with_name("surface.py")
    env = clean_environment(GPUTIDE_DATA_DIR=str(folder))
    done = subprocess.run([*python, script], env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_all_that_a_release_offered_is_still_there_and_none_of_it_demands_more(release, tmp_path):
    released = surface(release.python, tmp_path)
    today = surface([sys.executable, "-P"], tmp_path)
    assert ONE_OF_EACH_KIND - set(released["offers"]) == set()
    assert set(released["offers"]) - set(today["offers"]) == set()
    new_demands = [demand for demand in today["demands"] if demand not in released["demands"]]
    assert [demand for demand in new_demands if demand[0] in released["offers"]] == []
