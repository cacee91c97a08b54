"""Past runs: kept as tasks end, imported from files, and exported as history CSV."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from django.db import transaction
from django.db.models import Max, QuerySet

from gputide.core.history.csv_format import PREDICTED_COLUMNS, history_lines
from gputide.core.history.runs import Run
from gputide.core.limits import MAX_HISTORY_RUNS
from reservations.messages import AuditMessage
from reservations.models import PastRun, Reservation, User
from reservations.services.base import events, liveness, permissions, wakeups
from reservations.services.base.errors import TooLarge
from reservations.services.prediction import serving_model

_BATCH = 2000


def remember(reservation: Reservation, outcome: str) -> None:
    """A resumable task's pieces are one run."""
    task = reservation.task
    if reservation.ended_at is None or reservation.used_seconds is None or task.is_check:
        return
    (job,) = serving_model.jobs([(task, reservation.gpu_kind)])
    times = task.created_at.timestamp(), reservation.ended_at.timestamp()
    # The last piece may have been a few idle seconds.
    pieces = task.reservations.all() if task.saved_seconds else task.reservations.filter(pk=reservation.pk)
    usage = pieces.aggregate(Max("peak_memory_mib"), Max("cpus_used")).values()
    run = Run(job, task.saved_seconds + reservation.used_seconds, outcome, *times, *usage)
    prediction = task.prediction and asdict(task.prediction.plus(task.saved_seconds))
    PastRun.of(run, reservation=reservation, user_id=task.user_id, host=reservation.host, prediction=prediction).save()
    wakeups.worker("gputide.train")


def authorise_import(actor: User) -> None:
    permissions.require_admin(actor, "import history, since it changes everyone's predictions")


def add(actor: User, runs: Sequence[Run]) -> int:
    """Return how many of the runs were new."""
    authorise_import(actor)
    if len(runs) > MAX_HISTORY_RUNS:
        raise TooLarge("too_large", f"An import may have at most {MAX_HISTORY_RUNS:,} runs.")
    users = dict(User.objects.values_list("username", "pk"))
    # A run is known by its fingerprint, and by how many with the same came before it.
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.fingerprint()].append(run)
    fingerprints, added = list(groups), 0
    for first in range(0, len(fingerprints), _BATCH):
        batch = fingerprints[first : first + _BATCH]
        with transaction.atomic():  # a short one, since on SQLite it holds up every other write
            liveness.beat(liveness.IMPORT)  # whose row is the lock
            known = Counter(PastRun.objects.filter(fingerprint__in=batch).values_list("fingerprint", flat=True))
            new = [run for key in batch for run in groups[key][known[key] :]]
            PastRun.objects.bulk_create(
                PastRun.of(run, is_imported=True, user_id=users.get(run.job.user)) for run in new
            )
        added += len(new)
    events.audit(actor, "history_imported", AuditMessage.HISTORY_IMPORTED(runs=added))
    wakeups.worker("gputide.train")
    return added


def lines(reader: User, past: QuerySet[PastRun]) -> Iterator[str]:
    """The latest runs. An owner learns how their hosts were used, but not by whom or for what."""
    aliases: dict[str, dict[str, str]] = {"user": {}, "workload": {}, "variant": {}}

    def alias(kind: str, name: str) -> str:
        return name and aliases[kind].setdefault(name, f"{kind} {len(aliases[kind]) + 1}")

    def shown(row: PastRun) -> Run:
        run = row.run
        if reader.is_superuser or row.user_id == reader.pk:
            return run
        user, workload, variant = (alias(kind, getattr(run.job, kind)) for kind in aliases)
        return replace(run, job=replace(run.job, user=user, workload=workload, variant=variant, params={}))

    rows = list(past.reverse()[:MAX_HISTORY_RUNS])[::-1]
    predicted = {name: [row.prediction and row.prediction[name] for row in rows] for name in PREDICTED_COLUMNS}
    return history_lines([shown(row) for row in rows], **predicted)
