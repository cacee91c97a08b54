"""Replaying a history on hosts that are lent by the week."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gputide.core.errors import InputError, shown
from gputide.core.history.runs import Run
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.spans import Span, intersect, subtract
from gputide.core.units import DAY, HOUR
from gputide.core.weekly import weekly_spans
from gputide.simulation import policies, reclaims
from gputide.simulation.measures import completion_figures, is_lost, share, total_work
from gputide.simulation.pauses import PAUSE_SECONDS
from gputide.simulation.policies.requests import GPU_KIND
from gputide.simulation.policies.standby import WithStandby
from gputide.simulation.policy import Policy
from gputide.simulation.site import Progress, Site
from gputide.simulation.tasks import Ending, Task
from gputide.simulation.wording import Figures
from scheduler import Gpu, Host, Rules
from scheduler.rules import GRACE_SECONDS, LAUNCH_SECONDS, TURNOVER_SECONDS

MAX_GPUS = 10_000
MAX_YEARS = 5

_WEEK = 7 * DAY
_HOST_GROUP = re.compile(r"(?P<hosts>[1-9]\d{0,4})\s*[x*\u00d7]\s*(?P<gpus>[1-9]\d{0,2})")


@dataclass(frozen=True)
class Scene:
    """The simulated hosts, and what is assumed beyond the history."""

    gpus_by_host: Sequence[int]
    windows: str
    zone: str = "UTC"
    resumable_share: float = 0
    save_seconds: int = 300
    rules: Rules = field(default_factory=Rules)
    standby_tasks: int = 0
    keep_paused: int = 0
    """How many paused tasks each host has room for."""
    failed_pause_share: float = 0
    reclaims_per_week: float = 0
    seed: int = 0


@dataclass(frozen=True)
class Replay:
    """A replay that has been run."""

    scene: Scene
    policy: str | Callable[[Site, Rules], Policy]
    site: Site
    period: Span
    lent: list[Span]
    lent_by_host: dict[str, list[Span]]
    """The time that was lent and not reclaimed."""

    @property
    def figures(self) -> Figures:
        site = self.site
        lent_gpu_seconds = self._lent_gpu_seconds()
        kept = [
            attempt for attempt in site.attempts if attempt.ending in (Ending.FINISHED, Ending.SAVED, Ending.PAUSED)
        ]
        lost = [attempt for attempt in site.attempts if is_lost(attempt)]
        of_finished_tasks = [attempt for attempt in kept if attempt.task.finished_at is not None]
        promised_count = sum(task.was_promised_at_once for task in site.tasks.values())

        figures = {"goodput": share(total_work(kept), lent_gpu_seconds)}
        if self.scene.standby_tasks:
            on_standby = [attempt for attempt in kept if attempt.task.is_standby]
            figures["standby_goodput"] = share(total_work(on_standby), lent_gpu_seconds)
        if self.scene.reclaims_per_week:
            figures["withdrawn_promises"] = site.withdrawn_promises
        return {
            **figures,
            "finished_goodput": share(total_work(of_finished_tasks), lent_gpu_seconds),
            "lost": share(total_work(lost), lent_gpu_seconds),
            "promised": share(promised_count, len(site.tasks)),
            "broken_promises": site.broken_promises,
            "owner_seconds_used": self._gpu_seconds_outside_lent_time(),
            **completion_figures(site),
            "tasks": len(site.tasks),
            "lent_gpu_hours": lent_gpu_seconds / HOUR,
            "useful_gpu_hours": total_work(kept) / HOUR,
        }

    def _lent_gpu_seconds(self) -> float:
        gpu_seconds = 0.0
        for host_id, lent in self.lent_by_host.items():
            gpu_count = len(self.site.fleet[host_id].host.gpus)
            gpu_seconds += gpu_count * sum(span.end - span.start for span in lent)
        return gpu_seconds

    def _gpu_seconds_outside_lent_time(self) -> float:
        gpu_seconds = []
        for attempt in self.site.attempts:
            on_host = Span(attempt.booking.start, attempt.left_at)
            for span in subtract([on_host], self.lent_by_host[attempt.booking.host]):
                gpu_seconds.append((span.end - span.start) * attempt.task.width)
        return sum(gpu_seconds)


def parse_hosts(text: str) -> list[int]:
    """Read `4x8` or `2x8,1x4` as the number of GPUs of each host."""
    groups = []
    for part in text.split(","):
        match = _HOST_GROUP.fullmatch(part.strip().lower())
        if match is None:
            raise InputError(
                f"{shown(text)} does not describe hosts. Write 4 hosts of 8 GPUs as 4x8, or a mix as 2x8,1x4."
            )
        groups.append((int(match["hosts"]), int(match["gpus"])))
    if sum(hosts * gpus for hosts, gpus in groups) > MAX_GPUS:
        raise InputError(f"At most {MAX_GPUS:,} GPUs can be simulated.")
    gpus_by_host: list[int] = []
    for hosts, gpus in groups:
        gpus_by_host.extend(gpus for _ in range(hosts))
    return gpus_by_host


def replay(
    runs: Sequence[Run], scene: Scene, policy: str | Callable[[Site, Rules], Policy], progress: Progress
) -> Replay:
    """Simulate from the first submission to the last. `policy` is a name, or a function that makes a policy."""
    tasks = [_make_task(number, run, scene) for number, run in enumerate(runs)]
    period = _submission_period(tasks)
    notice_seconds = scene.rules.horizon_seconds + 2 * _WEEK
    with_margins = Span(period.start - _WEEK, period.end + notice_seconds + MAX_RUN_SECONDS)
    lent = weekly_spans(scene.windows, scene.zone, with_margins)

    site = _make_site(scene, period, lent, notice_seconds)
    for task in tasks:
        site.submit(task)
    _schedule_replanning(site, period, lent, scene.rules)
    grace_seconds = max(task.grace_seconds for task in tasks)
    lent_by_host = {}
    for calendar in site.fleet:
        host_id = calendar.host.id
        drawn = reclaims.draw(
            host_id, lent, period, per_week=scene.reclaims_per_week, grace_seconds=grace_seconds, seed=scene.seed
        )
        for reclaim in drawn:
            site.call_at(reclaim.made_at, partial(reclaims.enforce, site, reclaim))
        taken = [Span(reclaim.free_by, reclaim.until) for reclaim in drawn]
        lent_by_host[host_id] = subtract(intersect(lent, [period]), taken)
    site.run(_make_policy(policy, site, scene), period.end, progress)
    return Replay(scene, policy, site, period, intersect(lent, [period]), lent_by_host)


def _submission_period(tasks: Sequence[Task]) -> Span:
    instants = {task.submitted_at for task in tasks}
    if len(instants) < 2:
        raise InputError("A replay runs from the first submission to the last, so it needs two at different times.")
    period = Span(min(instants), max(instants))
    if period.end - period.start > MAX_YEARS * 366 * DAY:
        raise InputError(f"The submissions span more than {MAX_YEARS} years. Check submitted_at, or replay a part.")
    return period


def _make_site(scene: Scene, period: Span, lent: Sequence[Span], notice_seconds: int) -> Site:
    """Make the hosts. Like live ones, they know only some weeks of their lent time, which is topped up each week."""

    def with_more_lent_time(now: float, host: Host) -> Host:
        # What the host knows already stays as it is, because a reclaim may have taken a part of it.
        known = [span for span in host.lent if span.end > now]
        known_until = max(now, host.lent[-1].end) if host.lent else now
        added = [span for span in lent if span.end > known_until and span.start < now + notice_seconds]
        return replace(host, gpus=tuple(replace(gpu, lent=(*known, *added)) for gpu in host.gpus))

    hosts = [_make_host(number, gpu_count, scene) for number, gpu_count in enumerate(scene.gpus_by_host, start=1)]
    hosts = [with_more_lent_time(period.start, host) for host in hosts]
    site = Site(hosts, period.start, failed_pause_share=scene.failed_pause_share, seed=scene.seed)
    for instant in range(int(period.start) + _WEEK, int(period.end), _WEEK):
        for host in hosts:
            site.change_host(instant, host.id, partial(with_more_lent_time, instant))
    return site


def _schedule_replanning(site: Site, period: Span, lent: Sequence[Span], rules: Rules) -> None:
    """Plan again each day, and whenever lent time opens or comes within the horizon.

    This stands in for the live planner, which tries pending tasks again each minute.
    """
    instants: list[float] = []
    for span in lent:
        instants.append(span.start)
        instants.append(span.start - rules.horizon_seconds)
    instants += range(int(period.start), int(period.end), DAY)
    for instant in instants:
        if instant > period.start:
            site.replan_at(instant)


def _make_policy(name_or_maker: str | Callable[[Site, Rules], Policy], site: Site, scene: Scene) -> Policy:
    make = policies.FOR_LENT_TIME[name_or_maker] if isinstance(name_or_maker, str) else name_or_maker
    policy = make(site, scene.rules)
    if scene.standby_tasks:
        return WithStandby(policy, scene.standby_tasks, scene.save_seconds)
    return policy


def _make_host(number: int, gpu_count: int, scene: Scene) -> Host:
    gpus = tuple(Gpu(str(index), GPU_KIND, memory_mib=None, lent=()) for index in range(gpu_count))
    return Host(
        f"host {number}",
        cpus=0,
        memory_mib=0,
        gpus=gpus,
        turnover_seconds=TURNOVER_SECONDS,
        pause_room_mib=scene.keep_paused,
        pause_seconds=PAUSE_SECONDS if scene.keep_paused else 0,
    )


def _make_task(number: int, run: Run, scene: Scene) -> Task:
    assert run.submitted_at is not None
    # Of every hundred tasks, the first ones are resumable. The rounding removes floating-point error.
    resumable_percent = round(100 * scene.resumable_share, 9)
    resumable = number % 100 < resumable_percent
    gpus = run.job.gpus or 1
    return Task(
        id=str(number),
        job=run.job,
        submitted_at=run.submitted_at,
        needs_seconds=min(run.run_seconds, run.job.limit_seconds or run.run_seconds),
        gpus=gpus,
        resumable=resumable,
        launch_seconds=LAUNCH_SECONDS,
        grace_seconds=scene.save_seconds if resumable else GRACE_SECONDS,
        pausable=scene.keep_paused > 0 and gpus == 1 and not resumable,
    )
