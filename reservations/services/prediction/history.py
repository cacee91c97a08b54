"""Past runs, which are recorded as tasks end, imported from files, and exported as history CSV."""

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
from reservations.services.prediction import serving_model, trials

# An import is split into short transactions, because on SQLite each one holds up every other write.
_FINGERPRINTS_PER_TRANSACTION = 2000


def add_run(reservation: Reservation, outcome: str) -> None:
    """Record a task's run for the predictor to learn from. All pieces of a resumable task count as one run."""
    task = reservation.task
    if reservation.ended_at is None or reservation.used_seconds is None or task.is_check or task.is_interactive:
        return
    (job,) = serving_model.jobs([(task, reservation.gpu_kind)])
    # The peaks are taken over all pieces, because the last one may have been only a few idle seconds.
    pieces = task.reservations.all() if task.saved_seconds else task.reservations.filter(pk=reservation.pk)
    peaks = pieces.aggregate(Max("peak_memory_mib"), Max("cpus_used"))
    trial = trials.known_at_start(task)
    run = Run(
        trials.with_measurements(job, trial),
        run_seconds=task.saved_seconds + reservation.used_seconds,
        outcome=outcome,
        submitted_at=task.created_at.timestamp(),
        ended_at=reservation.ended_at.timestamp(),
        peak_memory_mib=peaks["peak_memory_mib__max"],
        cpus_used=peaks["cpus_used__max"],
    )
    if trial:
        trials.record_error(trial, run)
    prediction = asdict(task.prediction.plus(task.saved_seconds)) if task.prediction else None
    PastRun.of(run, reservation=reservation, user_id=task.user_id, host=reservation.host, prediction=prediction).save()
    wakeups.wake_worker("gputide.train")


def authorise_import(actor: User) -> None:
    permissions.require_admin(actor, "import history, since it changes everyone's predictions")


def add(actor: User, runs: Sequence[Run]) -> int:
    """Import runs, and return how many of them were new."""
    authorise_import(actor)
    if len(runs) > MAX_HISTORY_RUNS:
        raise TooLarge("too_large", f"An import may have at most {MAX_HISTORY_RUNS:,} runs.")
    user_ids = dict(User.objects.values_list("username", "pk"))
    runs_by_fingerprint: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        runs_by_fingerprint[run.fingerprint()].append(run)
    groups = list(runs_by_fingerprint.items())
    added_count = 0
    for first in range(0, len(groups), _FINGERPRINTS_PER_TRANSACTION):
        batch = dict(groups[first : first + _FINGERPRINTS_PER_TRANSACTION])
        added_count += _store_new_runs(batch, user_ids)
    events.audit(actor, "history_imported", AuditMessage.HISTORY_IMPORTED(runs=added_count))
    wakeups.wake_worker("gputide.train")
    return added_count


@transaction.atomic
def _store_new_runs(runs_by_fingerprint: dict[str, list[Run]], user_ids: dict[str, int]) -> int:
    """Store the runs that are not known yet, and return their number.

    Several runs may share a fingerprint. If two with that fingerprint are stored, the first two count as known.
    """
    liveness.renew_pulse(liveness.IMPORT)  # Writing this row locks it, so that two imports take turns.
    stored = PastRun.objects.filter(fingerprint__in=list(runs_by_fingerprint))
    known_counts = Counter(stored.values_list("fingerprint", flat=True))
    new_runs: list[Run] = []
    for fingerprint, runs in runs_by_fingerprint.items():
        new_runs += runs[known_counts[fingerprint] :]
    PastRun.objects.bulk_create(
        PastRun.of(run, is_imported=True, user_id=user_ids.get(run.job.user)) for run in new_runs
    )
    return len(new_runs)


def export_lines(reader: User, past: QuerySet[PastRun]) -> Iterator[str]:
    """Return the latest runs as lines of CSV. An owner learns how their hosts were used, but not by whom or why."""
    past_runs = list(past.reverse()[:MAX_HISTORY_RUNS])
    past_runs.reverse()
    aliases = _Aliases()
    runs = []
    for past_run in past_runs:
        if reader.is_superuser or past_run.user_id == reader.pk:
            runs.append(past_run.run)
        else:
            runs.append(aliases.anonymise(past_run.run))
    predicted_columns = {}
    for name in PREDICTED_COLUMNS:
        predicted_columns[name] = [past_run.prediction[name] if past_run.prediction else None for past_run in past_runs]
    return history_lines(runs, **predicted_columns)


class _Aliases:
    """Numbered stand-ins for names, such as "user 3". The same name always gets the same one."""

    def __init__(self) -> None:
        self._aliases_by_field: dict[str, dict[str, str]] = defaultdict(dict)

    def anonymise(self, run: Run) -> Run:
        job = replace(
            run.job,
            user=self._alias("user", run.job.user),
            workload=self._alias("workload", run.job.workload),
            variant=self._alias("variant", run.job.variant),
            params={},
        )
        return replace(run, job=job)

    def _alias(self, field: str, name: str) -> str:
        if not name:
            return name
        aliases = self._aliases_by_field[field]
        return aliases.setdefault(name, f"{field} {len(aliases) + 1}")
