"""The host has the last word: what its owner has set on the machine itself holds whatever a server asks."""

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


@dataclass(frozen=True)
class Policy:
    state_dir: Path
    gpus: frozenset[str] | None = None
    """The indices or UUIDs of the only cards that may be lent."""
    hours: Hours | None = None
    yield_after_seconds: int | None = None
    """Stop a task this long after the owner's own process appears on its GPU. None lets it finish."""
    task_disk_mib: int | None = None
    checks: bool = False
    """Whether tasks with no GPU may run."""
    ends_holds: bool = False
    """Whether a holder's processes on the held GPUs are ended with the hold."""

    def admits(self, assignment: Assignment, now: float) -> bool:
        return (self.checks or bool(assignment.gpu_uuids)) and self.is_open(now)

    def is_open(self, now: float) -> bool:
        return self.open_until(now) > now

    def screen(self, gpu: GpuReport) -> GpuReport:
        if self.gpus is None or {str(gpu.index), gpu.uuid} & self.gpus:
            return gpu
        return replace(gpu, fault="The agent's --gpus leaves it out.")

    def reclaim(self) -> LocalReclaim | None:
        found = state_files.read(_reclaim_file(self.state_dir), LocalReclaim)
        return found if found and (found.until or inf) > time.time() else None

    def open_until(self, now: float) -> float:
        """How long from `now` tasks may be on this host, which is `now` itself if they may not."""
        if self.reclaim():
            return now
        if self.hours is None:
            return inf
        week = Span(now, now + 8 * DAY)
        end = reach(weekly_spans(self.hours.spec, self.hours.zone, week), now)
        return inf if end == week.end else end


def prepare(state_dir: Path) -> None:
    """Set the file aside now, since the disk may be full when it is needed."""
    if not _reclaim_file(state_dir).exists():
        lend_again(state_dir)


def take_back(state_dir: Path, mode: str, notice_seconds: int, until: float | None) -> list[AttemptFolder]:
    """Needs neither the server nor a running agent. Return the attempts that are on the host."""
    state_files.write(_reclaim_file(state_dir), LocalReclaim(secrets.token_hex(8), mode, until))
    for folder in AttemptFolder.all_in(state_dir):
        folder.preparation().abort()
    # A runner looks at that file after it holds its grant, so whatever launches from here on is in this list.
    granted = [(folder, held) for folder in AttemptFolder.all_in(state_dir) if (held := folder.grant())]
    for folder, held in granted:
        if mode == "notice":
            folder.give_notice(notice_seconds)
        elif mode == "now":
            folder.cut_short(held.now(), 0)
    return [folder for folder, _ in granted if folder.status().ended_at is None]


def lend_again(state_dir: Path) -> None:
    state_files.write(_reclaim_file(state_dir), None)


def _reclaim_file(state_dir: Path) -> Path:
    return state_dir / "reclaim.json"
