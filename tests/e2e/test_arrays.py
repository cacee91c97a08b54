"""Batch scripts, arrays and pipelines, through the command line."""

import json
import re

from tests.support.deployment import run_command

BATCH_SCRIPT = """#!/bin/bash
#SBATCH --job-name=sweep --gres=gpu:1 --time=2 --partition=gpu
#SBATCH --array=1-3%2
#SBATCH -o logs/%x-%a.out
module load cuda/12
echo "port $((10000 + SLURM_JOB_ID % 1000)), ${SLURM_NTASKS:-no Slurm mode}"
cd "$SLURM_SUBMIT_DIR"
srun -n 1 --threads-per-core 1 --export=ALL,BY=$1 sh -c 'echo $((SLURM_ARRAY_TASK_ID * BY)) > part$SLURM_ARRAY_TASK_ID'
"""


def test_a_batch_script_runs_as_an_array_and_another_sums_it_up(each_site, project):
    site = each_site
    host = site.add_host(gpus="2xRTX 4090")
    (project / "sweep.sh").write_text(BATCH_SCRIPT)
    booked = site.cli("sbatch", "--parsable", "-w", host.name, "sweep.sh", "10", cwd=project)
    assert "--partition=gpu has no meaning" in booked.stderr, booked.stderr
    array_id = booked.stdout.strip()

    sum_up = "cat part? | paste -sd+ > sum; exit 3"
    options = ["-W", "-t", "2", "-w", host.name, "-d", f"afterok:{array_id}"]
    summed = site.cli("sbatch", *options, "--wrap", sum_up, cwd=project)
    assert summed.returncode == 3, summed.stderr
    assert (project / "sum").read_text() == "10+20+30\n"
    sum_id = summed.stdout.split()[-1]
    assert (project / f"slurm-{sum_id}.out").exists()

    site.says("download", array_id, cwd=project)
    log = (project / "logs/sweep-2.out").read_text()
    assert re.search(r"'module load cuda/12' does nothing.*\nport \d+, no Slurm mode", log)


def test_a_dry_run_needs_no_server_and_prints_a_body_that_the_api_takes(site, project):
    site.add_host()
    (project / "sweep.sh").write_text(BATCH_SCRIPT)
    command = [*site.program, "sbatch", "--time", "5", "--dry-run", "--json", "sweep.sh", "--json"]
    result = run_command(command, env=site.logged_out_environment(), cwd=project, check=True)
    body = json.loads(result.stdout)
    assert body["time_seconds"] == 300
    assert body["command"][-1] == "--json"
    assert site.borrower.ok("POST", "quotes/", body)["fits"]


def test_only_the_failed_tasks_of_an_array_run_again(site, project):
    host = site.add_host(gpus="2xRTX 4090")
    script = 'test "$GPUTIDE_ARRAY_INDEX" != "$BAD" && touch done$GPUTIDE_ARRAY_INDEX'
    options = ["--json", "--host", host.name, "--array", "0-2", "-e", "BAD=1"]
    first = site.cli("run", *options, "sh", "-c", script, cwd=project)
    assert first.returncode == 1
    assert sorted(path.name for path in project.iterdir()) == ["done0", "done2"]

    array_id = json.loads(first.stdout)["id"]
    rerun = site.json("rerun", array_id, "--failed", "-e", "BAD=none", cwd=project)
    assert rerun["array"]["counts"] == {"completed": 1}
    assert (project / "done1").exists()


def test_many_tasks_are_submitted_and_cancelled_at_once(site, project):
    host = site.add_host(lend=False)
    line = json.dumps({"command": ["true"], "host": host.name})
    (project / "tasks.jsonl").write_text("".join(f"{line}\r\n" for _ in range(3)))
    task_ids = site.cli("submit", "tasks.jsonl", cwd=project).stdout.split()
    assert "Cancelled 3 tasks" in site.says("cancel", *task_ids)
