"""Debian's Slurm on this machine, with one node and fake GPUs, tuned for quick starts and far-reaching plans."""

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

GPUS = 8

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
KillWait=2
GresTypes=gpu
NodeName={node} NodeAddr=127.0.0.1 CPUs=64 RealMemory=4096 Gres=gpu:{gpus} State=UNKNOWN
PartitionName=all Nodes={node} Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.folder, self._env = folder, os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *command: str | Path) -> str:
        return subprocess.run(
            command, env=self._env, cwd=self.folder, capture_output=True, text=True, check=True
        ).stdout

    def sbatch(self, script: str, *options: str) -> str:
        return self.ask("sbatch", "--parsable", "--gres=gpu:1", *options, "--wrap", script).strip()

    def clear(self) -> None:
        self.ask("scancel", "--partition=all")
        until(lambda: not self.ask("squeue", "--noheader"), 300, every=1)

    @contextmanager
    def daemon(self, *command: str | Path) -> Iterator[None]:
        with subprocess.Popen(command, env=self._env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()


@contextmanager
def running() -> Iterator[Slurm]:
    """As root, in a network namespace that has only loopback."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        slurm, node = Slurm(folder := Path(name)), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        for number in range(GPUS):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        (folder / "slurm.conf").write_text(_SETTINGS.format(node=node, folder=folder, gpus=GPUS))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        names = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        files = [f"--{option}={folder}/munge.{suffix}" for option, suffix in names.items()]
        stack.enter_context(slurm.daemon("munged", "--foreground", "--force", *files))
        until((folder / "munge.socket").exists)
        stack.enter_context(slurm.daemon("slurmctld", "-D"))
        stack.enter_context(slurm.daemon("slurmd", "-D"))
        until(lambda: slurm.ask("sinfo", "--noheader", "--format=%t").strip() == "idle", every=1)
        yield slurm
        slurm.clear()
