"""Training models on a history's earlier weeks, and judging them on its later weeks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import predictor
from gputide.core.errors import InputError
from gputide.core.history.runs import Run
from gputide.core.units import DAY, HOUR
from gputide.simulation import measures
from gputide.simulation.learned.comparison import Metrics, StudyData, compare_policies
from gputide.simulation.learned.episodes import Episode
from gputide.simulation.learned.model import Model
from gputide.simulation.policies.planner import Planner
from gputide.simulation.policies.standby import ENVELOPE_RISK
from gputide.simulation.replay import Scene
from gputide.simulation.site import Progress
from predictor.demand import Score, Series, adaptive, files
from predictor.demand.series import HOURS_PER_DAY

MIN_DAYS = 14
MAX_DAYS = 182
MIN_RUNS = 100
MAX_TRAINED_RUNS = 20_000
MAX_TESTED_RUNS = 3000
LEAST_GAIN = 0.01

_TRAINED_SHARE = 0.7
_MIN_TRAINED_DAYS = 7
_PREDICTED_PARTS = 5


@dataclass(frozen=True)
class Study:
    model: Model
    """The first seed's model. Picking the best one would use the later weeks twice."""
    trained_runs: int
    tested_runs: int
    tested_days: float
    policies: dict[str, list[Metrics]]
    """Each policy's metrics. A policy in which chance plays a part has them for each seed."""
    forecasters: dict[str, list[Score]]


def study(runs: Sequence[Run], scene: Scene, seeds: int, episodes: int, progress: Progress) -> Study:
    if len(scene.gpus_by_host) < 2:
        raise InputError("The paper's network chooses between hosts, so it needs at least two.")
    earlier, later = _split_by_time(runs)
    run_time_model = predictor.train(earlier)
    training = _make_episode(scene, earlier, run_time_model)
    data = StudyData(
        training=training,
        loads=_training_loads(training),
        start_training=_predict_from_earlier_runs(scene, earlier),
        test=_make_episode(scene, later, run_time_model),
    )

    policies, models = compare_policies(data, seeds, episodes, progress)
    forecasters = _compare_forecasters(models, runs, earlier, later)
    judged_model = replace(
        models[0],
        policy_wins=policy_wins(policies["learned"], default=policies["default"][0]),
        late_policy_wins=policy_wins(policies["learned-late"], default=policies["default"][0]),
        forecaster_wins=forecaster_wins(forecasters["learned"], default=forecasters["default"][0]),
    )
    return Study(
        model=judged_model,
        trained_runs=len(earlier),
        tested_runs=len(later),
        tested_days=_days_spanned(later),
        policies=policies,
        forecasters=forecasters,
    )


def policy_wins(by_seed: Sequence[Metrics], default: Metrics) -> bool:
    """Return whether every seed clearly gains goodput, with no fewer tasks finished and no more timeout."""
    return all(
        learned["goodput"] >= default["goodput"] + LEAST_GAIN
        and learned["finished"] >= default["finished"]
        and learned["timeout_seconds"] <= default["timeout_seconds"]
        for learned in by_seed
    )


def forecaster_wins(by_seed: Sequence[Score], default: Score) -> bool:
    """Return whether every seed has a clearly tighter envelope than the default, and keeps within the risk."""
    least_utilisation = (default.utilisation or 0) + LEAST_GAIN
    return all((score.utilisation or 0) >= least_utilisation and score.violations <= ENVELOPE_RISK for score in by_seed)


def _split_by_time(runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Return the runs to train on and to test on. Training sees only runs that ended before the later weeks begin."""
    ordered = sorted(runs, key=_submitted_at)
    recent = [run for run in ordered if _submitted_at(run) > _submitted_at(ordered[-1]) - MAX_DAYS * DAY]
    if len(recent) < MIN_RUNS or _days_spanned(recent) < MIN_DAYS:
        raise InputError(f"Learning needs {MIN_RUNS} runs, over at least {MIN_DAYS} of the last {MAX_DAYS} days.")
    test_start = _submitted_at(recent[0]) + _days_spanned(recent) * DAY * _TRAINED_SHARE
    earlier = [run for run in recent if _ended_at(run) < test_start][-MAX_TRAINED_RUNS:]
    later = [run for run in recent if _submitted_at(run) >= test_start][:MAX_TESTED_RUNS]
    if not earlier or _days_spanned(earlier) < _MIN_TRAINED_DAYS or _days_spanned(later) < 1:
        raise InputError(
            f"The runs are too bunched: learning needs a week in the {MAX_TRAINED_RUNS:,} before the last 30% of the "
            f"time, and a day in the {MAX_TESTED_RUNS:,} after. Take a part of the site, or a sample."
        )
    return earlier, later


def _make_episode(scene: Scene, runs: Sequence[Run], run_time_model: predictor.Model | None) -> Episode:
    if run_time_model is None:
        return Episode(scene, runs, [None for _ in runs])
    return Episode(scene, runs, run_time_model.predict([run.job for run in runs]))


def _predict_from_earlier_runs(scene: Scene, runs: Sequence[Run]) -> Episode:
    """Predict each part of the runs from the parts before it, since a model flatters the runs that it has seen."""
    bounds = [len(runs) * number // _PREDICTED_PARTS for number in range(_PREDICTED_PARTS + 1)]
    predictions: list[predictor.Prediction | None] = []
    for first, end in pairwise(bounds):
        run_time_model = predictor.train(runs[:first])
        predictions += _make_episode(scene, runs[first:end], run_time_model).predictions
    return Episode(scene, runs, predictions)


def _training_loads(training: Episode) -> list[Series]:
    """Return the load as the history has it, and as the simulated hosts would have carried it in their lent hours."""
    replay = training.part(0, MAX_TESTED_RUNS).replay_under(Planner)
    replayed_hours = int((replay.period.end - replay.period.start) / HOUR)
    hours = max(replayed_hours, _MIN_TRAINED_DAYS * HOURS_PER_DAY)
    return [files.of_runs(training.runs), measures.recent_demand(replay.site, hours)]


def _compare_forecasters(
    models: Sequence[Model], runs: Sequence[Run], earlier: Sequence[Run], later: Sequence[Run]
) -> dict[str, list[Score]]:
    start = _submitted_at(earlier[0])
    end = _submitted_at(later[-1])
    series = files.of_runs([run for run in runs if start <= _submitted_at(run) <= end])
    first_tested_hour = int((_submitted_at(later[0]) - series.start) / HOUR)
    default = adaptive(series, ENVELOPE_RISK)
    learned = [adaptive(series, ENVELOPE_RISK, middles=model.middles(series)) for model in models]
    return {
        "default": [Score.of(series, default, first_tested_hour)],
        "learned": [Score.of(series, envelope, first_tested_hour) for envelope in learned],
    }


def _submitted_at(run: Run) -> float:
    return run.submitted_at or 0


def _ended_at(run: Run) -> float:
    return run.ended_at or _submitted_at(run) + run.run_seconds


def _days_spanned(ordered_runs: Sequence[Run]) -> float:
    return (_submitted_at(ordered_runs[-1]) - _submitted_at(ordered_runs[0])) / DAY
