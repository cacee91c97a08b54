"""Debian's Slurm on this machine, with one node and fake GPUs, tuned to start jobs at once and to plan far ahead."""

import os
import secrets
import socket
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.waiting import until

GPU_COUNT = 8
KILL_WAIT_SECONDS = 2

_CANCEL_TIMEOUT_SECONDS = 300
_MUNGE_KEY_BYTES = 128
# Slurm wants a device file for each GPU. The fake ones have the device number of /dev/null.
_NULL_DEVICE = os.makedev(1, 3)

_SETTINGS = """
ClusterName=bench
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
MaxJobCount=100000
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/backfill
SchedulerParameters=batch_sched_delay=0,bf_interval=2,bf_window=10080,bf_max_job_test=2500
KillWait={kill_wait_seconds}
GresTypes=gpu
NodeName={node} NodeAddr=127.0.0.1 CPUs=64 RealMemory=4096 Gres=gpu:{gpu_count} State=UNKNOWN
PartitionName=all Nodes={node} Default=YES State=UP
"""


class Slurm:
    """A cluster whose settings, state and job output are all in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command: str) -> str:
        """Run one of Slurm's commands, and return its output."""
        process = subprocess.run(command, env=self._env, cwd=self.folder, capture_output=True, text=True, check=True)
        return process.stdout

    def submit(self, script: str, *, minutes: int) -> str:
        """Submit a job for one GPU, and return its id."""
        return self.run("sbatch", "--parsable", "--gres=gpu:1", f"--time={minutes}", "--wrap", script).strip()

    def cancel_all_jobs(self) -> None:
        self.run("scancel", "--partition=all")
        until(lambda: not self.run("squeue", "--noheader"), _CANCEL_TIMEOUT_SECONDS, every=1)

    def is_node_idle(self) -> bool:
        return self.run("sinfo", "--noheader", "--format=%t").strip() == "idle"

    @contextmanager
    def daemon(self, *command: str) -> Iterator[None]:
        with subprocess.Popen(command, env=self._env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()


@contextmanager
def running_cluster() -> Iterator[Slurm]:
    """Start a cluster. The caller must be root, and in a network namespace that has only the loopback interface."""
    with tempfile.TemporaryDirectory() as folder_name, ExitStack() as daemons:
        folder = Path(folder_name)
        folder.chmod(0o755)
        _write_cluster_files(folder)
        cluster = Slurm(folder)

        munged = cluster.daemon(
            "munged",
            "--foreground",
            "--force",
            f"--key-file={folder}/munge.key",
            f"--socket={folder}/munge.socket",
            f"--pid-file={folder}/munge.pid",
            f"--seed-file={folder}/munge.seed",
        )
        daemons.enter_context(munged)
        until((folder / "munge.socket").exists)
        daemons.enter_context(cluster.daemon("slurmctld", "-D"))
        daemons.enter_context(cluster.daemon("slurmd", "-D"))
        until(cluster.is_node_idle, every=1)

        yield cluster
        cluster.cancel_all_jobs()


def _write_cluster_files(folder: Path) -> None:
    for number in range(GPU_COUNT):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, _NULL_DEVICE)

    node_name, _, _ = socket.gethostname().partition(".")
    settings = _SETTINGS.format(node=node_name, folder=folder, gpu_count=GPU_COUNT, kill_wait_seconds=KILL_WAIT_SECONDS)
    (folder / "slurm.conf").write_text(settings)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPU_COUNT - 1}]\n")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    key_file = folder / "munge.key"
    key_file.touch(mode=0o600)
    key_file.write_bytes(secrets.token_bytes(_MUNGE_KEY_BYTES))
