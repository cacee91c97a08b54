import json
import subprocess

import pytest

from tests.support.deployment import GPUTIDE, clean_environment

PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"


@pytest.fixture
def forecast(tmp_path):
    def run(content, *flags):
        (tmp_path / "past.csv").write_text(content)
        (tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\na,8000,4000,2,T4\n")
        command, options = [*GPUTIDE, "forecast", "past.csv", *flags], {"capture_output": True, "text": True}
        return subprocess.run(command, cwd=tmp_path, env=clean_environment(), check=False, **options)

    return run


def test_steady_pods_are_bounded_exactly(forecast):
    pods = f"{PODS}a,2000,1000,1,500,0,{20 * 86400},0\nnever,1,1,8,1000,5,9,\n"
    got = json.loads(forecast(pods, "--nodes", "nodes.csv", "--json").stdout)
    assert (got["violations"], got["utilisation"], got["oversubscription"]) == (0, 1, 4)
    assert "an oversubscription ratio of 4.00" in forecast(pods, "--nodes", "nodes.csv").stdout


def test_every_method_at_every_risk(forecast):
    rows = "".join(f"{1_800_000_000 + n * 3000},{n % 3 + 1},{n * 37 % 9000 + 60}\n" for n in range(500))
    done = forecast(f"submitted_at,gpus,run_seconds\n{rows}", "--method", "all", "--sweep", "--json")
    assert len(json.loads(done.stdout)["results"]) == 8 * 5


def test_a_short_history_is_refused(forecast):
    assert "needs 14 days" in forecast(f"{PODS}a,1,1,1,500,0,86400,0\n").stderr
