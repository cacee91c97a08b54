"""Replays in which a model makes some of the planner's choices, and the metrics that they are judged by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, pstdev
from typing import NamedTuple

import predictor
from gputide.core.history.runs import Run
from gputide.core.units import DAY, HOUR
from gputide.simulation import measures
from gputide.simulation.forecasts import FixedForecaster
from gputide.simulation.learned import features
from gputide.simulation.learned.features import Option
from gputide.simulation.learned.model import Model
from gputide.simulation.policies.planner import Planner, PredictingPolicy
from gputide.simulation.replay import Replay, Scene, replay
from gputide.simulation.site import Site
from predictor.numpy_helpers import Array
from scheduler import Advice, Booking, Fleet, Ranking, Request, Rules

ALLOWED_WAIT_SECONDS = DAY


class Decision(NamedTuple):
    """What a chooser knows when it places one task."""

    options: list[Option]
    recent_hours: Array
    """The forecaster's inputs for the present hour."""
    forecast: Array


Chooser = Callable[[Decision], int]
"""Returns the position of the option to take."""


@dataclass(frozen=True)
class Episode:
    """Runs to replay, each with a prediction that was made beforehand."""

    scene: Scene
    runs: Sequence[Run]
    predictions: Sequence[predictor.Prediction | None]

    def part(self, first: int, count: int) -> "Episode":
        rows = slice(first, first + count)
        return Episode(self.scene, self.runs[rows], self.predictions[rows])

    def replay_under(self, make_policy: Callable[[Site, Rules], PredictingPolicy]) -> Replay:
        def make_with_fixed_predictions(site: Site, rules: Rules) -> PredictingPolicy:
            policy = make_policy(site, rules)
            policy.forecaster = FixedForecaster(rules, self.predictions)
            return policy

        return replay(self.runs, self.scene, make_with_fixed_predictions, progress=lambda share: None)

    def ranked(self, choose: Chooser, forecaster: Model | None) -> Replay:
        """Replay under the planner, with `choose` picking among the places that the planner offers."""

        def make_planner(site: Site, rules: Rules) -> Planner:
            planner = Planner(site, rules)
            planner.ranking = _make_ranking(site, choose, forecaster)
            return planner

        return self.replay_under(make_planner)

    def advised(self, advice: Advice) -> Replay:
        """Replay under the planner, with `advice` choosing the tasks that start on free GPUs."""

        def make_planner(site: Site, rules: Rules) -> Planner:
            planner = Planner(site, rules)
            planner.advice = advice
            return planner

        return self.replay_under(make_planner)


def _make_ranking(site: Site, choose: Chooser, forecaster: Model | None) -> Ranking:
    # The argument is only the cache's key, so that the forecast is made once an hour.
    @lru_cache(maxsize=1)
    def recent_hours_and_forecast(hour: float) -> tuple[Array, Array]:
        series = measures.recent_demand(site, features.HOURS_BACK).with_the_next_hour()
        inputs = features.windows(series).inputs[-1:]
        forecast = forecaster.forecast(inputs)[0] if forecaster else features.NO_FORECAST
        return inputs[0], forecast

    def ranking(request: Request, choices: Sequence[Booking], fleet: Fleet, now: float) -> int:
        options = features.describe_options(request, choices, fleet, now)
        recent_hours, forecast = recent_hours_and_forecast(site.now // HOUR)
        return choose(Decision(options, recent_hours, forecast))

    return ranking


def greedy(model: Model) -> Chooser:
    """Return a chooser that takes the option which the model values most."""
    return lambda decision: int(model.values(decision.options, decision.forecast).argmax())


def by_forecast_alone(decision: Decision) -> int:
    """Pack as the planner would while load is rising, and otherwise even the load out where that delays nothing."""
    last_load = decision.recent_hours[-1, 0]
    if decision.forecast.mean() > last_load:
        return 0
    ranks = [(option.delay, option.load) for option in decision.options]
    return ranks.index(min(ranks))


def metrics(result: Replay) -> dict[str, float]:
    """Return the paper's metrics and ours. An unfinished task counts with its wait so far, and with no efficiency."""
    site = result.site
    lent_seconds = sum(span.end - span.start for span in result.lent) or 1
    busy_gpus_by_host = {calendar.host.id: 0.0 for calendar in site.fleet}
    for attempt in site.attempts:
        busy_gpus_by_host[attempt.booking.host] += attempt.worked_seconds * attempt.task.width / lent_seconds
    loads = [busy_gpus / len(site.fleet[host_id].host.gpus) for host_id, busy_gpus in busy_gpus_by_host.items()]

    timeouts = []
    efficiencies = []
    waits = []
    for task in site.tasks.values():
        turnaround_seconds = (task.finished_at or site.now) - task.submitted_at
        timeouts.append(max(0, turnaround_seconds - task.needs_seconds - ALLOWED_WAIT_SECONDS))
        efficiencies.append(task.needs_seconds / turnaround_seconds if task.finished_at else 0)
        waits.append(turnaround_seconds - task.needs_seconds if task.finished_at else turnaround_seconds)
    figures = result.figures
    return {
        "load_deviation": pstdev(loads),
        "timeout_seconds": fmean(timeouts),
        "efficiency": fmean(efficiencies),
        "utilisation": sum(busy_gpus_by_host.values()) / sum(result.scene.gpus_by_host),
        "goodput": figures["goodput"] or 0,
        "finished": figures["finished"] or 0,
        "wait_seconds": fmean(waits),
        "promised": figures["promised"] or 0,
        "broken_promises": site.broken_promises,
    }
