"""When a new model is trained, and whether it gets to serve."""

import hashlib
from collections import defaultdict
from datetime import timedelta
from itertools import chain, islice, zip_longest

from django.conf import settings
from django.db.models import Count, F, Q
from django.utils import timezone

import predictor
from gputide.core.history.runs import Run
from gputide.core.limits import MAX_HISTORY_RUNS
from gputide.core.units import counted
from predictor.model_comparison import Contest, compare
from reservations.models import PastRun, State, TrainedModel
from reservations.services.prediction import serving_model

_KEPT_MODELS, _KEPT_VERDICTS = 3, 100
_GROWTH_TO_RETRAIN = 0.05
_AGE_TO_RETRAIN = timedelta(minutes=15)
_MIN_HELD_RUNS, _MAX_HELD_RUNS = 10, 200

Numbered = list[tuple[int, Run]]


def is_due() -> bool:
    completed = PastRun.objects.filter(outcome=State.COMPLETED)
    serving, latest = TrainedModel.objects.serving(), TrainedModel.objects.defer("text").last()
    if serving is None or latest is None or serving_model.load(serving) is None:
        return completed.count() >= predictor.MIN_RUNS
    new = completed.filter(pk__gt=latest.last_run_id)
    is_old = timezone.now() - latest.created_at > _AGE_TO_RETRAIN
    if new.count() > (0 if is_old else latest.runs * _GROWTH_TO_RETRAIN) or new.filter(is_imported=True).exists():
        return True
    # On a busy site, someone's first few runs are no growth at all, yet they change that person's quotes the most.
    workloads = completed.filter(workload__in=new.values("workload")).values("workload")
    counts = workloads.annotate(runs=Count("pk"), known=Count("pk", filter=Q(pk__lte=latest.last_run_id)))
    return counts.filter(runs__gte=predictor.MIN_RUNS, known__lt=predictor.MIN_RUNS).exists()


def train() -> TrainedModel | None:
    """A model that does worse is recorded too, so that the next try waits for more to learn from."""
    if (last_run_id := PastRun.objects.values_list("pk", flat=True).last()) is None:
        return None
    latest = PastRun.objects.filter(pk__lte=last_run_id).order_by(F("ended_at").desc(nulls_last=True), "-pk")
    history = [(row.pk, row.run) for row in latest[:MAX_HISTORY_RUNS].iterator()][::-1]
    if (model := predictor.train([run for _, run in history], settings.BOOSTER)) is None:
        return None
    contest, serving = None, TrainedModel.objects.serving()
    if serving and (old := serving_model.load(serving)):
        contest = _contest(old, model, history, [(pk, run) for pk, run in history if pk > serving.last_run_id])
        model = model.succeeding(serving_model.up_to_date(serving, last_run_id))
    text = "" if contest and contest.is_worse else model.dumps()
    stored = TrainedModel.objects.create(
        runs=len(history),
        last_run_id=last_run_id,
        text=text,
        sha256=text and hashlib.sha256(text.encode()).hexdigest(),
        verdict=_verdict(contest),
    )
    accepted = TrainedModel.objects.exclude(sha256="").order_by("-pk").values_list("pk", flat=True)
    older = TrainedModel.objects.exclude(pk__in=list(accepted[:_KEPT_MODELS]))
    older.filter(pk__lte=stored.pk - _KEPT_VERDICTS).delete()
    older.exclude(sha256="").update(text="", sha256="")
    return stored


def _contest(old: predictor.Model, model: predictor.Model, history: Numbered, new: Numbered) -> Contest | None:
    """On the latest runs that are new to the model that serves.

    Where there are enough, the new model's place is taken by one that has not seen them either. Where there are few,
    that would be all luck, and its estimates need only be no worse for having learned them.
    """
    held = _later_halves(new)
    rest = [run for pk, run in history if pk not in held]
    if len(held) >= _MIN_HELD_RUNS and (stand_in := predictor.train(rest, settings.BOOSTER)):
        return compare(old.after([run for pk, run in new if pk not in held]), stand_in, list(held.values()))
    return compare(old, model, [run for _, run in new], is_seen=True)


def _later_halves(new: Numbered) -> dict[int, Run]:
    """Of each workload, so that a model gets the credit for every one that it has learned."""
    newest_first: dict[str, Numbered] = defaultdict(list)
    for pk, run in reversed(new):
        newest_first[run.job.workload].append((pk, run))
    turns = zip_longest(*(runs[: len(runs) // 2] for runs in newest_first.values()))
    return dict(islice(filter(None, chain.from_iterable(turns)), _MAX_HELD_RUNS))


def _verdict(contest: Contest | None) -> str:
    if contest is None:
        return "Accepted, with nothing to compare."
    return (
        f"{'Rejected' if contest.is_worse else 'Accepted'}: on {counted(contest.runs, 'recent run')}, its loss is "
        f"{contest.new_loss:.3f} against {contest.old_loss:.3f}."
    )
