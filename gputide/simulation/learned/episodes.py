"""Replays in which something other than the planner has the last word on a place, and the paper's metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, pstdev
from typing import NamedTuple

import predictor
from gputide.core.history.runs import Run
from gputide.core.units import DAY, HOUR
from gputide.simulation import measures
from gputide.simulation.forecasts import Frozen
from gputide.simulation.learned import features
from gputide.simulation.learned.features import Option
from gputide.simulation.learned.model import Model
from gputide.simulation.policies.planner import Planner, Predicting
from gputide.simulation.replay import Replay, Scene, replay
from gputide.simulation.site import Site
from predictor.numpy_helpers import Array
from scheduler import Rules

ALLOWED_WAIT_SECONDS = DAY


class Decision(NamedTuple):
    options: list[Option]
    window: Array
    ahead: Array


Chooser = Callable[[Decision], int]


@dataclass(frozen=True)
class Episode:
    scene: Scene
    runs: Sequence[Run]
    predictions: Sequence[predictor.Prediction | None]

    def part(self, first: int, count: int) -> "Episode":
        return Episode(self.scene, self.runs[first : first + count], self.predictions[first : first + count])

    def under(self, kind: Callable[[Site, Rules], Predicting]) -> Replay:
        def make(site: Site, rules: Rules) -> Predicting:
            policy = kind(site, rules)
            policy.forecaster = Frozen(rules, self.predictions)
            return policy

        return replay(self.runs, self.scene, make, lambda share: None)

    def ranked(self, choose: Chooser, forecaster: Model | None) -> Replay:
        def make(site: Site, rules: Rules) -> Planner:
            @lru_cache(maxsize=1)
            def outlook(hour: float) -> tuple[Array, Array]:
                inputs = features.windows(measures.demand(site, features.HOURS_BACK).with_the_next_hour()).inputs[-1:]
                return inputs[0], forecaster.forecast(inputs)[0] if forecaster else features.NO_FORECAST

            planner = Planner(site, rules)
            planner.ranking = lambda *asked: choose(Decision(features.options(*asked), *outlook(site.now // HOUR)))
            return planner

        return self.under(make)


def greedy(model: Model) -> Chooser:
    return lambda decision: int(model.values(decision.options, decision.ahead).argmax())


def by_forecast_alone(decision: Decision) -> int:
    """Pack as the planner would while load is rising, and otherwise even it out where that delays nothing."""
    options, is_rising = decision.options, decision.ahead.mean() > decision.window[-1, 0]
    return 0 if is_rising else min(range(len(options)), key=lambda n: (options[n].delay, options[n].load))


def metrics(result: Replay) -> dict[str, float]:
    """A task that has not finished counts with its wait so far, and with no efficiency."""
    site, figures, lent_seconds = result.site, result.figures, sum(end - start for start, end in result.lent) or 1
    worked = {calendar.host.id: 0.0 for calendar in site.fleet}
    for attempt in site.attempts:
        worked[attempt.booking.host] += attempt.worked_seconds * attempt.task.width / lent_seconds
    tasks = [(task, (task.finished_at or site.now) - task.submitted_at) for task in site.tasks.values()]
    return {
        "load_deviation": pstdev(gpus / len(site.fleet[host].host.gpus) for host, gpus in worked.items()),
        "timeout_seconds": fmean(max(0, took - task.needs_seconds - ALLOWED_WAIT_SECONDS) for task, took in tasks),
        "efficiency": fmean(task.needs_seconds / took if task.finished_at else 0 for task, took in tasks),
        "utilisation": sum(worked.values()) / sum(result.scene.gpus_by_host),
        "goodput": figures["goodput"] or 0,
        "broken_promises": site.broken_promises,
    }
