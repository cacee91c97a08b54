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
from gputide.simulation import measures, policies
from gputide.simulation.policies.requests import KIND
from gputide.simulation.policies.standby import WithStandby
from gputide.simulation.site import Policy, Progress, Site
from gputide.simulation.tasks import Attempt, Ending, Task
from gputide.simulation.wording import Figures
from scheduler import Gpu, Host, Rules
from scheduler.rules import GRACE_SECONDS, LAUNCH_SECONDS, TURNOVER_SECONDS

MAX_GPUS = 10_000
MAX_YEARS = 5

_WEEK = 7 * DAY


@dataclass(frozen=True)
class Scene:
    """The hosts, and what is assumed beyond the history."""

    gpus_by_host: Sequence[int]
    windows: str
    zone: str = "UTC"
    resumable_share: float = 0
    save_seconds: int = 300
    rules: Rules = field(default_factory=Rules)
    standby_tasks: int = 0


@dataclass(frozen=True)
class Replay:
    scene: Scene
    site: Site
    period: Span
    lent: list[Span]

    @property
    def figures(self) -> Figures:
        site, attempts = self.site, self.site.attempts
        lent_seconds = sum(span.end - span.start for span in self.lent) * sum(self.scene.gpus_by_host)

        def of_lent(counts: Callable[[Attempt], bool]) -> float | None:
            return measures.share(measures.work(attempts, counts), lent_seconds)

        trespasses = (
            (span.end - span.start) * attempt.task.width
            for attempt in attempts
            for span in subtract([Span(attempt.booking.start, attempt.left_at)], self.lent)
        )
        kept_seconds = measures.work(attempts, lambda attempt: attempt.ending in (Ending.FINISHED, Ending.SAVED))
        on_standby = {"standby_goodput": of_lent(lambda a: a.task.is_standby and a.ending is Ending.SAVED)}
        return {
            "goodput": measures.share(kept_seconds, lent_seconds),
            **(on_standby if self.scene.standby_tasks else {}),
            "finished_goodput": of_lent(lambda a: a.task.finished_at is not None and not measures.is_lost(a)),
            "lost": of_lent(measures.is_lost),
            "promised": measures.share(sum(task.was_promised_at_once for task in site.tasks.values()), len(site.tasks)),
            "broken_promises": site.broken_promises,
            "owner_seconds_used": sum(trespasses),
            **measures.waits(site),
            "tasks": len(site.tasks),
            "lent_gpu_hours": lent_seconds / HOUR,
            "useful_gpu_hours": kept_seconds / HOUR,
        }


def parse_hosts(text: str) -> list[int]:
    """Read `4x8` or `2x8,1x4` as the number of GPUs of each host."""
    parts = [re.fullmatch(r"([1-9]\d{0,4})\s*[x*\u00d7]\s*([1-9]\d{0,2})", p.strip().lower()) for p in text.split(",")]
    sizes = [(int(part[1]), int(part[2])) for part in parts if part]
    if len(sizes) < len(parts):
        raise InputError(f"{shown(text)} does not describe hosts. Write 4 hosts of 8 GPUs as 4x8, or a mix as 2x8,1x4.")
    if sum(hosts * gpus for hosts, gpus in sizes) > MAX_GPUS:
        raise InputError(f"At most {MAX_GPUS:,} GPUs can be simulated.")
    return [gpus for hosts, gpus in sizes for _ in range(hosts)]


def replay(
    runs: Sequence[Run], scene: Scene, policy: str | Callable[[Site, Rules], Policy], progress: Progress
) -> Replay:
    """From the first submission to the last."""
    tasks = [_task(number, run, scene) for number, run in enumerate(runs)]
    instants = [task.submitted_at for task in tasks]
    if len(set(instants)) < 2:
        raise InputError("A replay runs from the first submission to the last, so it needs two at different times.")
    period = Span(min(instants), max(instants))
    if period.end - period.start > MAX_YEARS * 366 * DAY:
        raise InputError(f"The submissions span more than {MAX_YEARS} years. Check submitted_at, or replay a part.")
    sight = scene.rules.horizon_seconds + 2 * _WEEK
    lent = weekly_spans(scene.windows, scene.zone, Span(period.start - _WEEK, period.end + sight + MAX_RUN_SECONDS))

    def seen_from(now: float, host: Host) -> Host:
        """Like a live host, it is told of its lent time some weeks ahead."""
        spans = tuple(span for span in lent if span.end > now and span.start < now + sight)
        return replace(host, gpus=tuple(replace(gpu, lent=spans) for gpu in host.gpus))

    hosts = [seen_from(period.start, _host(number, gpus)) for number, gpus in enumerate(scene.gpus_by_host, 1)]
    site = Site(hosts, period.start)
    for task in tasks:
        site.submit(task)
    for instant in range(int(period.start) + _WEEK, int(period.end), _WEEK):
        for host in hosts:
            site.change_host(instant, host.id, partial(seen_from, instant))
    # The live planner tries pending tasks again each minute. Here it is when lent time opens or comes in sight.
    openings = [span.start - ahead for span in lent for ahead in (0, scene.rules.horizon_seconds)]
    for opening in [*openings, *range(int(period.start), int(period.end), DAY)]:
        if opening > period.start:
            site.replan_at(opening)
    made = (policies.FOR_LENT_TIME[policy] if isinstance(policy, str) else policy)(site, scene.rules)
    site.run(
        WithStandby(made, scene.standby_tasks, scene.save_seconds) if scene.standby_tasks else made,
        period.end,
        progress,
    )
    return Replay(scene, site, period, intersect(lent, [period]))


def _host(number: int, gpus: int) -> Host:
    cards = tuple(Gpu(str(index), KIND, None, ()) for index in range(gpus))
    return Host(f"host {number}", 0, 0, cards, TURNOVER_SECONDS)


def _task(number: int, run: Run, scene: Scene) -> Task:
    assert run.submitted_at is not None
    resumable = number % 100 < round(100 * scene.resumable_share, 9)
    return Task(
        str(number),
        run.job,
        run.submitted_at,
        min(run.run_seconds, run.job.limit_seconds or run.run_seconds),
        gpus=run.job.gpus or 1,
        resumable=resumable,
        launch_seconds=LAUNCH_SECONDS,
        grace_seconds=scene.save_seconds if resumable else GRACE_SECONDS,
    )
