"""What the agent keeps in its state folder. A supervisor and a restarted agent know only what is here."""

import fcntl
import glob
import hashlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gputide.agent.state import cgroups, clock
from gputide.core.protocol import Assignment, Grant

T = TypeVar("T")

_BLOCK_BYTES = 4096


def write(path: Path, value: object, *, durable: bool = True) -> None:
    """Replace a file as a whole, so that no reader sees half of it.

    A task can fill the disk, and its stop time and its outcome must still be written. So each file is padded to whole
    blocks, and is overwritten in place if no new one can be made.
    """
    data = msgspec.json.encode(value)
    data = data.ljust(len(data) + -len(data) % _BLOCK_BYTES)
    draft = path.with_suffix(".draft")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if os.geteuid() == 0:  # `sudo gputide agent reclaim` writes for an agent that may not be root
                os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        if not path.exists():
            raise
        with path.open("r+b") as file:
            file.write(data)
            file.truncate()


def read(path: Path, kind: type[T]) -> T | None:
    """None if the file is missing, or was cut short by a power failure."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def take_lock(path: Path) -> int | None:
    """Return a descriptor that holds the lock until every copy of it is closed, or None if someone has it."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class Identity(Struct, frozen=True):
    server: str
    secret: str
    host_id: str = ""
    name: str = ""
    simulated: bool = False


class HeldGrant(Struct, frozen=True):
    grant: Grant
    booted_at: float
    """When this host booted, on the server's clock."""

    def now(self) -> float:
        return self.booted_at + clock.uptime()


class Cut(Struct, frozen=True):
    """A stop that the host itself has set. No grant overrides it."""

    stop_by: float = 2.0**40
    kill_by: float = 2.0**40
    reason: str = ""


class Container(Struct, frozen=True):
    engine: str
    name: str


class Launch(Struct, frozen=True):
    """How the supervisor starts a task."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "/"
    sandbox_options: list[str] | None = None
    """For bubblewrap, which reads them from a descriptor, so that `ps` does not show the task's environment."""
    user: tuple[int, int] | None = None
    mounts: list[tuple[str, str]] = field(default_factory=list)
    container: Container | None = None
    network_helper: str | None = None
    preamble: str = ""
    """The log begins with this."""
    cgroups: list[str] = field(default_factory=list)
    signal: str = ""
    signal_lead_seconds: float = 0
    resumable: bool = False

    def knowing(self, secrets: dict[str, str]) -> "Launch":
        """They reach the supervisor through a pipe, and are never in this file. A container has been made with them."""
        if self.sandbox_options is not None:
            options = [word for name, value in secrets.items() for word in ("--setenv", name, value)]
            return replace(self, sandbox_options=[*self.sandbox_options, *options])
        return self if self.container else replace(self, env=self.env | secrets)


class Status(Struct, frozen=True):
    """Written by the supervisor. Instants are on the server's clock."""

    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    stopped: bool = False
    lost: bool = False
    error: str = ""
    cut_for: str = ""
    out_of_memory: bool = False
    peak_memory_mib: int | None = None
    cpus_used: float | None = None
    warned: bool = False
    overstayed: bool = False
    crash: str = ""


class AttemptFolder:
    """One attempt. The task can write only below `box`, so it cannot reach its own deadline."""

    def __init__(self, path: Path, box: Path | None = None) -> None:
        self.path = path
        self.box = box or path / "box"
        self.work = self.box / "work"
        self.log = path / "log"
        self.supervisor_log = path / "supervisor.log"
        self.lock, self.next_lock = path / "lock", path / "lock.next"
        self.assignment_file = path / "assignment.json"
        self.manifest_file = path / "manifest.json"
        self.grant_file = path / "grant.json"
        self.models_file = path / "models.json"
        self.cut_file = path / "cut.json"
        self.launch_file = path / "launch.json"
        self.status_file = path / "status.json"
        self.came_file = path / "came"
        self.permit_file = path / "permit"
        # For a resumable task: copies of its files, which it appends to, proof that no signal has come, and what
        # a signal cut off.
        self.whole = path / "whole"
        self.appended_file = path / "appended.json"
        self.undisturbed_file = path / "undisturbed"
        self.half_written_file = path / "half-written.json"

    @classmethod
    def all_in(cls, state_dir: Path) -> list["AttemptFolder"]:
        """Known by a file of the agent's own, since a state folder may be one that its owner also uses."""
        markers = glob.iglob("attempts/*/cut.json", root_dir=state_dir)  # noqa: PTH207 (see Caches.used)
        return [cls((state_dir / marker).parent) for marker in sorted(markers)]

    def preparation(self) -> "AttemptFolder":
        """For a step that runs before the task, in the same box but with a supervisor of its own."""
        return AttemptFolder(self.path / "preparation", self.box)

    def whole_copy(self, name: str) -> Path:
        return self.whole / hashlib.sha256(os.fsencode(name)).hexdigest()

    def assignment(self) -> Assignment | None:
        return read(self.assignment_file, Assignment)

    def grant(self) -> HeldGrant | None:
        return read(self.grant_file, HeldGrant)

    def cut(self) -> Cut:
        return read(self.cut_file, Cut) or Cut()

    def cut_short(self, kill_by: float, grace_seconds: float, reason: str = "owner") -> None:
        """Only ever brings the end forward."""
        if kill_by < (earlier := self.cut()).kill_by:
            write(self.cut_file, Cut(min(kill_by - grace_seconds, earlier.stop_by), kill_by, reason), durable=False)

    def give_notice(self, seconds: float) -> None:
        """For the owner: SIGTERM comes after this long, and SIGKILL after the task's own grace."""
        if held := self.grant():
            self.cut_short(held.now() + seconds + held.grant.grace_seconds, held.grant.grace_seconds)

    def status(self) -> Status:
        return read(self.status_file, Status) or Status()

    def launch(self) -> Launch | None:
        return read(self.launch_file, Launch)

    def was_launched(self) -> bool:
        return self.launch_file.exists()

    def is_supervised(self) -> bool:
        """The kernel drops the lock when the supervisor is gone, so neither a reused PID nor a reboot misleads."""
        return is_locked(self.lock)

    def abort(self) -> None:
        """Have the supervisor kill the task at once. Deleting a file works even on a full disk."""
        self.permit_file.unlink(missing_ok=True)

    def end(self) -> None:
        """Kill whatever runs for this attempt, and wait until it is gone."""
        for job in (self, self.preparation()):
            job.abort()
            while job.is_supervised():
                time.sleep(0.02)

    def remove(self) -> None:
        for job in (self, self.preparation()):
            if launch := job.launch():
                cgroups.remove(launch.cgroups)  # which a supervisor that was killed has left
        remove_tree(self.path)


def unlock_tree(path: Path) -> None:
    """Undo whatever a task did to its files' permissions. Root needs no such thing."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True, check=False)


def remove_tree(path: Path) -> None:
    """Unlike shutil.rmtree, rm copes with folders nested deeper than Python's stack."""
    if path.exists():
        unlock_tree(path)
        subprocess.run(["rm", "-rf", path], capture_output=True, check=False)


def size_kib(path: Path) -> int:
    return int((subprocess.run(["du", "-sk", path], capture_output=True, check=False).stdout.split() or [b"0"])[0])


def free_mib(path: Path) -> int | None:
    try:
        return min(shutil.disk_usage(path).free // 2**20, 2**31 - 1)
    except OSError:
        return None
