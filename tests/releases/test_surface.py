"""All that a release offered to programs is still there. surface.py lists it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.deployment import clean_environment

# These show that surface.py finds each kind of thing at all.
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


def read_surface(python, folder):
    script = Path(__file__).with_name("surface.py")
    env = clean_environment(GPUTIDE_DATA_DIR=str(folder))
    result = subprocess.run([*python, script], env=env, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_all_that_a_release_offered_is_still_there_and_none_of_it_demands_more(release, tmp_path):
    released = read_surface(release.python, tmp_path)
    today = read_surface([sys.executable, "-P"], tmp_path)
    assert ONE_OF_EACH_KIND - set(released["offers"]) == set()
    assert set(released["offers"]) - set(today["offers"]) == set()
    # Something that the release did not have may demand what it likes.
    demands_of_released_things = {(thing, demand) for thing, demand in today["demands"] if thing in released["offers"]}
    released_demands = {(thing, demand) for thing, demand in released["demands"]}
    assert demands_of_released_things - released_demands == set()
