"""Measure how well a trial predicts the run time of six real training programs, on a real server and agent.

The programs are in trial_programs/. The host has the machine's last core and a simulated GPU, and the server has the
other cores. Nothing else may use the host's core meanwhile.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from tests.support.deployment import Site, unix
from tests.support.waiting import until

PROGRAMS = Path(__file__).with_name("trial_programs")
TRIAL_SECONDS = 30
# Each run should take ten times as long as its trial, or more. A quicker machine needs larger numbers.
OPTIONS_BY_PROGRAM = {
    "nested_bars": ["--epochs", "25"],
    "with_lightning": ["--max-epochs", "23"],
    "with_trainer": ["--num_train_epochs", "3"],
    "with_keras": ["--epochs", "25"],
    "with_ultralytics": ["--epochs", "28"],
    "plain_steps": ["--steps", "6000"],
}


def run_to_the_end(site, project, *arguments):
    task_id = site.json("run", "--detach", "--yes", *arguments, cwd=project)["id"]
    until(lambda: site.borrower.task(task_id)["final"], seconds=7200, every=5)
    task = site.borrower.task(task_id)
    assert task["state"] == "completed", site.borrower.log(task_id)[-2000:].decode(errors="replace")
    return task


def measure(site, program, python):
    """Check a program, get its quote, and run it. Return the error of the quote."""
    project = site.folder / program
    project.mkdir()
    shutil.copy(PROGRAMS / f"{program}.py", project / "train.py")
    command = ["--", str(python), "train.py", *OPTIONS_BY_PROGRAM[program]]

    check = run_to_the_end(site, project, "--check-time", f"{TRIAL_SECONDS}s", *command)
    print(f"{program}: {check['message']}", flush=True)
    prediction = site.json("run", "--dry-run", *command, cwd=project)["prediction"]
    assert prediction["basis"] == "trial"

    task = run_to_the_end(site, project, *command)
    run_seconds = unix(task["ended_at"]) - unix(task["started_at"])
    error = prediction["expected_seconds"] / run_seconds - 1
    print(
        f"{program}: predicted {prediction['expected_seconds']:.0f} s, reserved {prediction['reserved_seconds']} s, "
        f"ran {run_seconds:.0f} s, error {error:+.1%}. The trial was {TRIAL_SECONDS / run_seconds:.1%} of the run.",
        flush=True,
    )
    return error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment of the system's Python, for the programs")
    parser.add_argument("--only", action="append", choices=OPTIONS_BY_PROGRAM)
    options = parser.parse_args()

    environment = options.environment.resolve()
    *servers_cores, hosts_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, servers_cores)
    with tempfile.TemporaryDirectory() as scratch, Site(Path(scratch)) as site:
        site.add_host("--share", environment, wrapper=["taskset", "--cpu-list", str(hosts_core)])
        programs = options.only or OPTIONS_BY_PROGRAM
        errors = [abs(measure(site, program, environment / "bin/python")) for program in programs]
    print(f"The median error is {statistics.median(errors):.1%}, and the worst is {max(errors):.1%}.")


if __name__ == "__main__":
    main()
