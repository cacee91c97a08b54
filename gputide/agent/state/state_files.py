"""The files in the agent's state folder. A supervisor and a restarted agent know only what is in them.

The names of the files and of the structs' fields must stay as they are. After an upgrade, a new agent shares them with
the old supervisors that are still running.
"""

import glob
import hashlib
import os
import time
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gputide.agent.state import cgroups, clock, file_locks, folders
from gputide.core.protocol import Assignment, Grant

T = TypeVar("T")

IDENTITY_FILE_NAME = "identity.json"
AGENT_LOCK_FILE_NAME = "agent.lock"
_BLOCK_BYTES = 4096
_NEVER = 2.0**40  # JSON has no infinity.
_POLL_SECONDS = 0.02


def write(path: Path, value: object, *, durable: bool = True) -> None:
    """Write a value as JSON. The file is replaced as a whole, so that no reader sees half of it.

    A task can fill the disk, and its stop time and its outcome must still be written. So each file is padded to whole
    blocks, and is overwritten in place if no new file can be created.
    """
    data = msgspec.json.encode(value)
    padding_bytes = -len(data) % _BLOCK_BYTES
    data = data.ljust(len(data) + padding_bytes)
    try:
        _replace_file(path, data, durable=durable)
    except OSError:
        if not path.exists():
            raise
        with path.open("r+b") as file:
            file.write(data)
            file.truncate()


def _replace_file(path: Path, data: bytes, *, durable: bool) -> None:
    draft = path.with_suffix(".draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # `sudo gputide agent reclaim` writes files for an agent that may not be root.
        if os.geteuid() == 0:
            os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
        file.write(data)
        file.flush()
        if durable:
            os.fsync(file.fileno())
    draft.replace(path)


def read(path: Path, value_type: type[T]) -> T | None:
    """Return the file's value, or None if the file is missing or a power failure has left it incomplete."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


class Identity(Struct, frozen=True):
    """Who this host is to its server."""

    server: str
    secret: str
    host_id: str = ""
    """Empty until the host has joined."""
    name: str = ""
    simulated: bool = False


def read_identity(state_dir: Path) -> Identity | None:
    return read(state_dir / IDENTITY_FILE_NAME, Identity)


class StoredGrant(Struct, frozen=True):
    """A grant, with what a supervisor needs to tell the server's time."""

    grant: Grant
    booted_at: float
    """When this host booted, on the server's clock."""

    def server_time(self) -> float:
        return self.booted_at + clock.uptime()


class EarlyStop(Struct, frozen=True):
    """A stop that the host itself has set. No grant overrides it."""

    stop_by: float = _NEVER
    kill_by: float = _NEVER
    reason: str = ""
    allows_pause: bool = True


class Container(Struct, frozen=True):
    engine: str
    name: str


class Pausing(Struct, frozen=True):
    """What a supervisor must know to pause its task."""

    state_dir: str
    gpu_uuid: str
    """This is empty for a simulated card."""
    memory_limit_mib: int


class Launch(Struct, frozen=True):
    """How the supervisor starts a task."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "/"
    sandbox_options: list[str] | None = None
    """Options for bubblewrap. It reads them from a descriptor, so that `ps` does not show the task's environment."""
    user: tuple[int, int] | None = None
    """The user ID and group ID to run as."""
    mounts: list[tuple[str, str]] = field(default_factory=list)
    """The source and target of each bind mount to make first."""
    container: Container | None = None
    network_helper: str | None = None
    """The path of slirp4netns, if the sandbox gets a network."""
    allowed_hosts: list[str] = field(default_factory=list)
    """If there are any, the sandbox gets a proxy to these."""
    forwarded_ports: list[int] = field(default_factory=list)
    preamble: str = ""
    """The text that the log begins with."""
    cgroups: list[str] = field(default_factory=list)
    signal: str = ""
    """The signal that warns the task of a stop, such as `USR1`."""
    signal_lead_seconds: float = 0
    resumable: bool = False
    mark: int = 0
    """The number by which the task's processes are found if the supervisor is killed."""
    pausing: Pausing | None = None

    def with_secrets(self, secrets: dict[str, str]) -> "Launch":
        """Add the task's secret variables. They reach the supervisor through a pipe, and are never in the file."""
        if self.sandbox_options is not None:
            options = list(self.sandbox_options)
            for name, value in secrets.items():
                options += ["--setenv", name, value]
            return replace(self, sandbox_options=options)
        if self.container:
            return self  # The container was created with them.
        return replace(self, env=self.env | secrets)


class Status(Struct, frozen=True):
    """What has become of an attempt, as its supervisor writes it.

    `AttemptReport` has the same fields and explains them. Instants are on the server's clock.
    """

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
    attempt: int = 0
    paused_mib: int | None = None
    pause_failure: str = ""
    is_unpausable: bool = False
    is_too_large_to_pause: bool = False

    @property
    def is_cut_short(self) -> bool:
        """Whether the task may have ended in the middle of its work."""
        return self.stopped or self.lost or self.warned or self.exit_code != 0


class AttemptFolder:
    """The files of one attempt.

    The `box` is the part that the task sees. The task can write only there, so it cannot change its own deadline.
    """

    def __init__(self, path: Path, box: Path | None = None) -> None:
        self.path = path
        self.box = box or path / "box"
        self.work = self.box / "work"
        """The task's working folder, with its inputs and results."""
        self.log = path / "log"
        self.supervisor_log = path / "supervisor.log"
        self.lock_file = path / "lock"
        """Locked for as long as the supervisor lives."""
        self.next_lock_file = path / "lock.next"
        """Locked by a supervisor that is loaded but has no task yet."""
        self.permit_file = path / "permit"
        """The supervisor kills the task as soon as this file is gone."""
        self.assignment_file = path / "assignment.json"
        self.grant_file = path / "grant.json"
        self.early_stop_file = path / "cut.json"
        self.launch_file = path / "launch.json"
        self.status_file = path / "status.json"
        self.versions_file = path / "manifest.json"
        """The working folder as the server has it."""
        self.input_layout_file = path / "input-layout.json"
        """The links and the folders that came with the inputs, or that the set-up made."""
        self.models_size_file = path / "models.json"
        """The size of the user's cached models before the attempt added to them."""
        self.holder_arrived_file = path / "came"
        """For a hold: exists once the holder has shown up."""
        self.pause_claim_file = path / "pause-claim.json"
        """The MiB that the task has taken of the room for paused tasks."""
        self.names_sent_at_pauses_file = path / "sent-at-pauses.json"

        # The rest is only for resumable tasks.
        self.whole_copies = path / "whole"
        """A folder with the last completely written version of the task's files."""
        self.appended_inodes_file = path / "appended.json"
        """The files that the task only appends to."""
        self.undisturbed_file = path / "undisturbed"
        """Exists while no signal can have interrupted a save."""
        self.half_written_file = path / "half-written.json"
        """The files that a signal left half-written."""

    @classmethod
    def all_in(cls, state_dir: Path) -> list["AttemptFolder"]:
        """List the attempts. Each is known by a file of the agent's, since the owner may keep other things there."""
        # Unlike pathlib's glob, this one skips a folder that is deleted meanwhile.
        marker_files = glob.iglob("attempts/*/cut.json", root_dir=state_dir)  # noqa: PTH207
        return [cls((state_dir / marker_file).parent) for marker_file in sorted(marker_files)]

    def preparation(self) -> "AttemptFolder":
        """Return the folder for a step that runs before the task, in the same box but with its own supervisor."""
        return AttemptFolder(self.path / "preparation", self.box)

    def whole_copy(self, name: str) -> Path:
        """Return where the last whole version of one of the task's files is kept."""
        return self.whole_copies / hashlib.sha256(os.fsencode(name)).hexdigest()

    def create(self) -> None:
        """Create the folder, with the two files that must be writable later even if the disk is full by then."""
        self.path.mkdir(parents=True, exist_ok=True)
        write(self.early_stop_file, EarlyStop(), durable=False)
        write(self.status_file, Status(), durable=False)

    def read_assignment(self) -> Assignment | None:
        return read(self.assignment_file, Assignment)

    def read_grant(self) -> StoredGrant | None:
        return read(self.grant_file, StoredGrant)

    def read_early_stop(self) -> EarlyStop:
        return read(self.early_stop_file, EarlyStop) or EarlyStop()

    def read_launch(self) -> Launch | None:
        return read(self.launch_file, Launch)

    def read_status(self) -> Status:
        return read(self.status_file, Status) or Status()

    def was_launched(self) -> bool:
        return self.launch_file.exists()

    def has_ended(self) -> bool:
        return self.read_status().ended_at is not None

    def is_paused(self) -> bool:
        """A paused task has ended too, as far as its last grant goes. Only its supervisor is still there."""
        return self.read_status().paused_mib is not None and self.is_supervised()

    def is_running(self) -> bool:
        return self.is_supervised() and self.read_status().paused_mib is None

    def is_supervised(self) -> bool:
        """Return whether the supervisor is alive. Unlike a PID, its lock cannot be reused or survive a reboot."""
        return file_locks.is_locked(self.lock_file)

    def stop_early(
        self, *, kill_by: float, grace_seconds: float, reason: str = "owner", allows_pause: bool = True
    ) -> None:
        """Bring the task's end forward. An earlier end that is already set stays."""
        current = self.read_early_stop()
        if kill_by < current.kill_by:
            stop_by = min(kill_by - grace_seconds, current.stop_by)
            write(self.early_stop_file, EarlyStop(stop_by, kill_by, reason, allows_pause), durable=False)

    def forget_early_stop(self) -> None:
        """Only a paused task may do this. The owner's rules are read again with its next grant."""
        if self.read_early_stop() != EarlyStop():
            write(self.early_stop_file, EarlyStop(), durable=False)

    def give_notice(self, seconds: float, *, allows_pause: bool = True) -> None:
        """Stop the task for the owner: SIGTERM comes after this long, and SIGKILL after the task's own grace."""
        if stored := self.read_grant():
            grace_seconds = stored.grant.grace_seconds
            kill_by = stored.server_time() + seconds + grace_seconds
            self.stop_early(kill_by=kill_by, grace_seconds=grace_seconds, allows_pause=allows_pause)

    def abort(self) -> None:
        """Have the supervisor kill the task at once. Deleting a file works even on a full disk."""
        self.permit_file.unlink(missing_ok=True)

    def end(self) -> None:
        """Kill whatever runs for this attempt, and wait until it is gone."""
        for folder in (self, self.preparation()):
            folder.abort()
            while folder.is_supervised():
                time.sleep(_POLL_SECONDS)

    def remove(self) -> None:
        """Delete the folder, and any cgroups that a killed supervisor has left behind."""
        for folder in (self, self.preparation()):
            if launch := folder.read_launch():
                cgroups.remove(launch.cgroups)
        folders.remove_tree(self.path)
