"""Deciding when to train a new model, training it, and deciding whether it replaces the serving one."""

import hashlib
from collections import defaultdict
from datetime import timedelta
from itertools import chain, zip_longest

from django.conf import settings
from django.db.models import Count, F, Q
from django.utils import timezone

import predictor
from gputide.core.history.runs import Run
from gputide.core.limits import MAX_HISTORY_RUNS
from gputide.core.units import counted
from predictor import usgbdt
from predictor.model_comparison import Contest, compare
from reservations.models import PastRun, State, TrainedModel
from reservations.services.prediction import serving_model
from reservations.services.prediction.serving_model import LiveModel

_LIBRARY_BY_PAPERS_METHOD = {"uslgb": "lightgbm", "usxgb": "xgboost"}
_KEPT_MODELS = 3
_KEPT_VERDICTS = 100
# A model is trained again once the history has grown by this share, or by any run at all once the model is this old.
_GROWTH_TO_RETRAIN = 0.05
_AGE_TO_RETRAIN = timedelta(minutes=15)
# A short history grows by that share with every run, and each training takes seconds of processor time. Little is lost
# by waiting, because the serving model is corrected by each run as soon as it ends.
_REST_AFTER_TRAINING = timedelta(minutes=5)
_MIN_HELD_OUT_RUNS = 10
_MAX_HELD_OUT_RUNS = 200

# Runs by the primary key of their `PastRun` row.
_RunsById = dict[int, Run]


def is_due() -> bool:
    """Return whether enough runs have completed since the last training for another to be worth it."""
    completed = PastRun.objects.filter(outcome=State.COMPLETED)
    serving = TrainedModel.objects.serving()
    latest = TrainedModel.objects.defer("text").last()
    if serving is None or latest is None or serving.method != settings.PREDICTOR or not serving_model.load(serving):
        return completed.count() >= predictor.MIN_RUNS

    new_runs = completed.filter(pk__gt=latest.last_run_id)
    if new_runs.filter(is_imported=True).exists():
        return True
    age = timezone.now() - latest.created_at
    tolerated_new_runs = 0 if age > _AGE_TO_RETRAIN else latest.runs * _GROWTH_TO_RETRAIN
    if age > _REST_AFTER_TRAINING and new_runs.count() > tolerated_new_runs:
        return True

    # On a busy site, someone's first few runs are hardly any growth, yet they change that person's quotes the most.
    # So a workload that has only now reached enough runs to learn from is also a reason to train.
    workloads = completed.filter(workload__in=new_runs.values("workload")).values("workload")
    counts = workloads.annotate(runs=Count("pk"), known=Count("pk", filter=Q(pk__lte=latest.last_run_id)))
    return counts.filter(runs__gte=predictor.MIN_RUNS, known__lt=predictor.MIN_RUNS).exists()


def train() -> TrainedModel | None:
    """Train and record a new model, which serves unless it does worse than the serving one.

    A worse model is recorded too, without its text, so that the next try waits for more runs to learn from.
    """
    last_run_id = PastRun.objects.values_list("pk", flat=True).last()
    if last_run_id is None:
        return None
    history = _load_history(last_run_id)
    new_model = _fit(list(history.values()))
    if new_model is None:
        return None

    comparison = None
    serving = TrainedModel.objects.serving()
    # A model of another method gives way without a contest, since the operator has asked for the change.
    old_model = serving_model.load(serving) if serving and serving.method == settings.PREDICTOR else None
    if serving and old_model:
        new_runs = {run_id: run for run_id, run in history.items() if run_id > serving.last_run_id}
        comparison = _compare_on_new_runs(old_model, new_model, history, new_runs)
        up_to_date_model = serving_model.load_with_recent_runs(serving, last_run_id)
        if isinstance(new_model, predictor.Model) and isinstance(up_to_date_model, predictor.Model):
            new_model = new_model.succeeding(up_to_date_model)

    stored = TrainedModel(
        method=settings.PREDICTOR, runs=len(history), last_run_id=last_run_id, verdict=_describe_verdict(comparison)
    )
    if comparison is None or not comparison.is_worse:
        stored.text = new_model.dumps()
        stored.sha256 = hashlib.sha256(stored.text.encode()).hexdigest()
    stored.save()
    _discard_old_models(latest_version=stored.pk)
    return stored


def _fit(runs: list[Run]) -> LiveModel | None:
    if library := _LIBRARY_BY_PAPERS_METHOD.get(settings.PREDICTOR):
        return usgbdt.train(runs, library, usgbdt.Scaling.DIFFERENTIATED)
    return predictor.train(runs, settings.BOOSTER)


def _load_history(last_run_id: int) -> _RunsById:
    """Return the latest runs, oldest first."""
    runs = PastRun.objects.filter(pk__lte=last_run_id).order_by(F("ended_at").desc(nulls_last=True), "-pk")
    newest_first = [(past_run.pk, past_run.run) for past_run in runs[:MAX_HISTORY_RUNS].iterator()]
    return dict(reversed(newest_first))


def _compare_on_new_runs(
    old_model: LiveModel, new_model: LiveModel, history: _RunsById, new_runs: _RunsById
) -> Contest | None:
    """Compare the two models on the runs that the old one was not trained on.

    If there are enough such runs, some are held out, and a stand-in that is trained without them takes the new model's
    place. With few runs that would be all luck, so the new model's estimates need only be no worse for learning them.
    """
    held_out = _choose_held_out_runs(new_runs)
    if len(held_out) >= _MIN_HELD_OUT_RUNS:
        stand_in = _fit(_runs_except(history, held_out))
        if stand_in:
            updated_old_model = old_model.after(_runs_except(new_runs, held_out))
            return compare(updated_old_model, stand_in, list(held_out.values()))
    return compare(old_model, new_model, list(new_runs.values()), is_seen=True)


def _choose_held_out_runs(new_runs: _RunsById) -> _RunsById:
    """Hold out the later half of each workload, so that a model gets credit for every workload that it has learned."""
    ids_by_workload: dict[str, list[int]] = defaultdict(list)
    for run_id, run in reversed(new_runs.items()):
        ids_by_workload[run.job.workload].append(run_id)
    later_halves = [newest_first[: len(newest_first) // 2] for newest_first in ids_by_workload.values()]
    # The workloads take turns, so that a large one cannot use up the limit.
    interleaved = chain.from_iterable(zip_longest(*later_halves))
    run_ids = [run_id for run_id in interleaved if run_id is not None]
    return {run_id: new_runs[run_id] for run_id in run_ids[:_MAX_HELD_OUT_RUNS]}


def _runs_except(runs: _RunsById, excluded: _RunsById) -> list[Run]:
    return [run for run_id, run in runs.items() if run_id not in excluded]


def _describe_verdict(comparison: Contest | None) -> str:
    if comparison is None:
        return "Accepted, with nothing to compare."
    decision = "Rejected" if comparison.is_worse else "Accepted"
    return (
        f"{decision}: on {counted(comparison.runs, 'recent run')}, its loss is "
        f"{comparison.new_loss:.3f} against {comparison.old_loss:.3f}."
    )


def _discard_old_models(latest_version: int) -> None:
    """Keep the latest accepted models whole. Of the others, keep only the recent verdicts."""
    accepted_versions = TrainedModel.objects.exclude(sha256="").order_by("-pk").values_list("pk", flat=True)
    others = TrainedModel.objects.exclude(pk__in=list(accepted_versions[:_KEPT_MODELS]))
    others.filter(pk__lte=latest_version - _KEPT_VERDICTS).delete()
    others.exclude(sha256="").update(text="", sha256="")
