"""Batch scripts, arrays and pipelines, through the command line and the client."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

from gputide.client import Client, Rejected

SWEEP = """#!/bin/bash
#SBATCH --job-name=sweep --gres=gpu:1 --time=2 --partition=gpu
#SBATCH --array=1-3%2
#SBATCH -o logs/%x-%a.out
module load cuda/12
echo "port $((10000 + SLURM_JOB_ID % 1000)), ${SLURM_NTASKS:-no Slurm mode}"
cd "$SLURM_SUBMIT_DIR"
srun -n 1 --threads-per-core 1 --export=ALL,BY=$1 sh -c 'echo $((SLURM_ARRAY_TASK_ID * BY)) > part$SLURM_ARRAY_TASK_ID'
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_a_batch_script_runs_as_an_array_and_another_sums_it_up(either, project):
    site, host = either, either.add_host(gpus="2xRTX 4090")
    (project / "sweep.sh").write_text(SWEEP)
    booked = site.cli("sbatch", "--parsable", "-w", host.name, "sweep.sh", "10", cwd=project)
    assert "--partition=gpu has no meaning" in booked.stderr, booked.stderr
    after, add = f"afterok:{booked.stdout.strip()}", "cat part? | paste -sd+ > sum; exit 3"
    summed = site.cli("sbatch", "-W", "-t", "2", "-w", host.name, "-d", after, "--wrap", add, cwd=project)
    assert (summed.returncode, (project / "sum").read_text()) == (3, "10+20+30\n"), summed.stderr
    assert (project / f"slurm-{summed.stdout.split()[-1]}.out").exists()
    site.says("download", booked.stdout.strip(), cwd=project)
    assert re.search(
        r"'module load cuda/12' does nothing.*\nport \d+, no Slurm mode", (project / "logs/sweep-2.out").read_text()
    )


def test_a_dry_run_needs_no_server_and_prints_a_body_that_the_api_takes(site, project):
    site.add_host()
    (project / "sweep.sh").write_text(SWEEP)
    offline = {name: value for name, value in site.cli_environment().items() if not name.startswith("GPUTIDE")}
    command = [*site.program, "sbatch", "--time", "5", "--dry-run", "--json", "sweep.sh", "--json"]
    body = json.loads(subprocess.run(command, env=offline, cwd=project, capture_output=True, check=True).stdout)
    assert (body["time_seconds"], body["command"][-1], site.borrower.ok("POST", "quotes/", body)["fits"]) == (
        300,
        "--json",
        True,
    )


def test_only_the_failed_tasks_of_an_array_run_again(site, project):
    host, script = (
        site.add_host(gpus="2xRTX 4090"),
        'test "$GPUTIDE_ARRAY_INDEX" != "$BAD" && touch done$GPUTIDE_ARRAY_INDEX',
    )
    first = site.cli(
        "run", "--json", "--host", host.name, "--array", "0-2", "-e", "BAD=1", "sh", "-c", script, cwd=project
    )
    assert (first.returncode, sorted(path.name for path in project.iterdir())) == (1, ["done0", "done2"])
    again = site.json("rerun", json.loads(first.stdout)["id"], "--failed", "-e", "BAD=none", cwd=project)
    assert (again["array"]["counts"], (project / "done1").exists()) == ({"completed": 1}, True)


def test_many_tasks_are_submitted_and_cancelled_at_once(site, project):
    host = site.add_host(lend=False)
    (project / "tasks.jsonl").write_text(f"{json.dumps({'command': ['true'], 'host': host.name})}\r\n" * 3)
    ids = site.cli("submit", "tasks.jsonl", cwd=project).stdout.split()
    assert "Cancelled 3 tasks" in site.says("cancel", *ids)


def test_the_example_of_the_python_client_works_as_it_is_written(site, project, request):
    site.add_host()
    example = re.search(
        r"```python\n(.*?)```", (request.config.rootpath / "docs/borrowers/python.md").read_text(), re.DOTALL
    )[1]
    (project / "train.py").write_text("print('training'); open('model.json', 'w').write('{}')")
    done = subprocess.run(
        [sys.executable, "-c", example],
        env=site.cli_environment(),
        cwd=project,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert ("training\ncompleted\n" in done.stdout, (project / "results/model.json").exists()) == (True, True), (
        done.stderr
    )


def test_many_small_files_come_back_as_files_or_as_a_zip(site, project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project.parent))
    host, client = site.add_host(), Client(site.url, site.borrower.token)
    task = client.submit(
        ["sh", "-c", "mkdir é; for n in $(seq 60); do echo $n > é/$n; done"], folder=project, host=host.id
    )
    assert client.wait(task)["state"] == "completed"
    (project / "é").mkdir()
    (project / "é/7").write_text("mine")
    saved = {file.path: file.saved_as for file in client.download(task, project)}
    assert ([saved[f"é/{n}"].read_text() for n in (7, 60)], (project / "é/7").read_text()) == (["7\n", "60\n"], "mine")
    site.says("download", task["id"], "--zip", cwd=project)
    with zipfile.ZipFile(project / f"{task['id']}.zip") as archive:
        assert len(archive.namelist()) == len(saved) == 60


def test_the_client_raises_what_the_docs_say(site):
    client = Client(site.url, site.borrower.token)
    waiting = client.submit(["true"], host=site.add_host(lend=False).id)
    with pytest.raises(TimeoutError):
        client.wait(waiting, timeout=0.1)
    with pytest.raises(Rejected) as refusal:
        client.submit(["true"], cpus=0)
    assert (refusal.value.code, list(refusal.value.errors), client.cancel(waiting)[0]["state"]) == (
        "invalid",
        ["cpus"],
        "cancelled",
    )
