"""What people do every day, and what their batch scripts expect of Slurm."""

import pytest

from tests.support.projects import write_files

TWO_RANKS = """#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=1 --time=2
set -e
echo "nodes=$SLURM_NNODES tasks=${SLURM_NTASKS:-unset} rank=${SLURM_PROCID:-unset}"
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun python rank.py
srun -N1 -n1 sh -c 'echo alone $SLURM_NTASKS'
srun --ntasks 2 sh -c 'exit $((SLURM_PROCID * 3))'
"""
# The ranks meet as those of a distributed training do.
RANK = """
import os, socket, time
rank = int(os.environ["SLURM_PROCID"])
address = (os.environ["MASTER_ADDR"], 10000 + int(os.environ["SLURM_JOB_ID"]) % 9999)
names = ("SLURM_LOCALID", "SLURM_NTASKS", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
facts = " ".join(os.environ[name] for name in names)
if rank == 0:
    print(facts, "met", socket.create_server(address).accept()[0].recv(100).decode())
else:
    while (connection := socket.socket()).connect_ex(address):
        time.sleep(0.02)
    connection.sendall(facts.encode())
"""
COUNTS_SIGNALS = """
import os, signal, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
os.write(1, b"ready\\n")
while not signals:
    time.sleep(0.01)
time.sleep(0.5)
os.write(1, f"got {len(signals)}\\n".encode())
"""


@pytest.fixture
def host(site):
    return site.add_host(gpus="2xRTX 4090")


def test_srun_starts_the_ranks_that_the_script_asks_for(site, host, project):
    write_files(project, {"job.sbatch": TWO_RANKS, "rank.py": RANK})
    result = site.cli("sbatch", "-W", "-w", host.name, "job.sbatch", cwd=project)
    log = site.cli("logs").stdout
    assert "nodes=1 tasks=unset rank=unset\n0 2 0 1 met 1 2 1 1\nalone 1\n" in log
    assert "rank 1 has ended with code 3" in log
    assert result.returncode == 3


def test_each_rank_is_told_once_to_stop_and_has_its_grace(site, host, project):
    write_files(project, {"rank.py": COUNTS_SIGNALS})
    options = ["--parsable", "-w", host.name, "-n", "2", "-t", "2", "--wrap", "srun python rank.py"]
    task_id = site.cli("sbatch", *options, cwd=project).stdout.strip()
    site.borrower.until_logged(task_id, b"ready\nready\n")
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)
    assert site.borrower.log(task_id).count(b"got 1\n") == 2


def test_uv_run_works_with_nothing_to_install_and_a_list_that_does_not_count_is_named(output_of, host, project):
    write_files(project, {"hello.py": "print('hello')", "requirements-gpu.txt": "six"})
    output = output_of(host, "uv", "run", "hello.py")
    assert "add --install-from requirements-gpu.txt" in output
    assert output.endswith("hello\n")


def test_a_task_with_no_gpu_runs_quietly_and_is_the_latest(site, run, host):
    script = 'seq 3; printf "10%%\\r20%%\\n"; echo "GPUs: $CUDA_VISIBLE_DEVICES."'
    result = run(host, "--gpus", "0", "--quiet", "--setup", "true", "sh", "-c", script)
    assert result.stderr == ""
    assert result.stdout.splitlines() == ["1", "2", "3", "10%", "20%", "GPUs: ."]
    assert "CPUs only on" in site.says("show")
    assert site.cli("logs", "--tail", "3").stdout.splitlines() == ["3", "10%", "20%", "GPUs: ."]
    assert site.cli("logs", "--follow", "--tail", "1").stdout == "GPUs: .\n"

    failed = run(host, "--quiet", "sh", "-c", "exit 4")
    assert failed.returncode == 4
    assert failed.stderr.count("\n") == 1
