"""The rules that an owner has set on the host itself. They apply whatever a server asks."""

import secrets
import time
from dataclasses import dataclass
from math import inf
from pathlib import Path

from msgspec.structs import replace

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Assignment, GpuReport, Hours, LocalReclaim
from gputide.core.spans import Span, reach
from gputide.core.units import DAY
from gputide.core.weekly import weekly_spans

RECLAIM_FILE_NAME = "reclaim.json"
# Hours repeat each week, so hours that do not end within this time never end.
_LOOK_AHEAD_SECONDS = 8 * DAY


@dataclass(frozen=True)
class OwnerPolicy:
    state_dir: Path
    lendable_gpus: frozenset[str] | None = None
    """The indices or UUIDs of the only GPUs that may be lent. None allows all."""
    hours: Hours | None = None
    yield_after_seconds: int | None = None
    """Stop a task this long after the owner's own process appears on its GPU. None lets it finish."""
    task_disk_mib: int | None = None
    allows_checks: bool = False
    """Whether checks may run with no GPU, for which no time is lent."""
    ends_holds: bool = False
    """Whether a holder's processes on the held GPUs are ended with the hold."""
    allows_sessions: bool = False
    """Whether a task's user may get into it."""
    pause_room_mib: int = 0

    def allows_start(self, assignment: Assignment, now: float) -> bool:
        is_outside_lent_time = not assignment.gpu_uuids and not assignment.is_cpu_task
        if is_outside_lent_time and not self.allows_checks:
            return False
        return self.is_open(now)

    def is_open(self, now: float) -> bool:
        return self.open_until(now) > now

    def open_until(self, now: float) -> float:
        """Return the time until which tasks may be on this host. That is `now` if they may not be on it at present."""
        if self.active_reclaim():
            return now
        if self.hours is None:
            return inf
        look_ahead = Span(now, now + _LOOK_AHEAD_SECONDS)
        open_spans = weekly_spans(self.hours.spec, self.hours.zone, look_ahead)
        end = reach(open_spans, now)
        return inf if end == look_ahead.end else end

    def active_reclaim(self) -> LocalReclaim | None:
        reclaim = state_files.read(self.state_dir / RECLAIM_FILE_NAME, LocalReclaim)
        if reclaim is None:
            return None
        has_expired = (reclaim.until or inf) <= time.time()
        return None if has_expired else reclaim

    def withhold_if_excluded(self, gpu: GpuReport) -> GpuReport:
        """Return the report, with a fault if the owner does not lend this GPU."""
        if self.lendable_gpus is None or str(gpu.index) in self.lendable_gpus or gpu.uuid in self.lendable_gpus:
            return gpu
        return replace(gpu, fault="The agent's --gpus leaves it out.")


def create_reclaim_file(state_dir: Path) -> None:
    """Create the file ahead of time, since the disk may be full when the owner takes the host back."""
    if not (state_dir / RECLAIM_FILE_NAME).exists():
        lend_again(state_dir)


def take_back(state_dir: Path, mode: str, notice_seconds: int, until: float | None) -> list[AttemptFolder]:
    """Reclaim the host, and return the attempts that are still on it. This needs no server and no running agent."""
    reclaim = LocalReclaim(id=secrets.token_hex(8), mode=mode, until=until)
    state_files.write(state_dir / RECLAIM_FILE_NAME, reclaim)
    for folder in AttemptFolder.all_in(state_dir):
        folder.preparation().abort()

    # A runner reads the reclaim file after it has stored its grant. So every attempt either sees the reclaim by
    # itself, or has its grant by now and is found here.
    granted = []
    for folder in AttemptFolder.all_in(state_dir):
        if stored := folder.read_grant():
            granted.append((folder, stored))
    for folder, stored in granted:
        if mode == "notice":
            folder.give_notice(notice_seconds)
        elif mode == "now":
            folder.stop_early(kill_by=stored.server_time(), grace_seconds=0)
    return [folder for folder, _ in granted if not folder.has_ended()]


def lend_again(state_dir: Path) -> None:
    state_files.write(state_dir / RECLAIM_FILE_NAME, None)
