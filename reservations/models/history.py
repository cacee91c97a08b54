"""Past runs, and the models that are trained on them."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Self

from django.db import models
from django.utils import timezone

from gputide.core.history.runs import Job, Run
from gputide.core.limits import MAX_LABEL
from reservations.models.accounts import User
from reservations.models.hosts import Host
from reservations.models.reservations import Reservation


class PastRun(models.Model):
    """History for the predictor. It copies all that it needs, so it outlives the task that it came from."""

    reservation = models.OneToOneField(Reservation, models.SET_NULL, null=True, blank=True, related_name="+")
    user = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    host = models.ForeignKey(Host, models.SET_NULL, null=True, blank=True, related_name="+")
    is_imported = models.BooleanField(default=False)
    fingerprint = models.CharField(max_length=32, db_index=True, help_text="The same for a run and for its export.")
    submitted_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    workload = models.CharField(max_length=MAX_LABEL, blank=True, db_index=True)
    job = models.JSONField(help_text="The fields of gputide.core.history.runs.Job.")
    run_seconds = models.FloatField()
    outcome = models.CharField(max_length=20, default="completed")
    peak_memory_mib = models.FloatField(null=True, blank=True)
    cpus_used = models.FloatField(null=True, blank=True)
    prediction = models.JSONField(null=True, blank=True, help_text="What it was booked by.")

    def __str__(self) -> str:
        return f"{self.workload}: {self.run_seconds:.0f} s"

    @classmethod
    def of(cls, run: Run, **fields: Any) -> Self:
        return cls(
            fingerprint=run.fingerprint(),
            submitted_at=_from_unix(run.submitted_at),
            ended_at=_from_unix(run.ended_at),
            workload=run.job.workload[:MAX_LABEL],
            job=asdict(run.job),
            run_seconds=run.run_seconds,
            outcome=run.outcome,
            peak_memory_mib=run.peak_memory_mib,
            cpus_used=run.cpus_used,
            **fields,
        )

    @property
    def run(self) -> Run:
        return Run(
            job=Job(**self.job),
            run_seconds=self.run_seconds,
            outcome=self.outcome,
            submitted_at=self.submitted_at.timestamp() if self.submitted_at else None,
            ended_at=self.ended_at.timestamp() if self.ended_at else None,
            peak_memory_mib=self.peak_memory_mib,
            cpus_used=self.cpus_used,
        )


def _from_unix(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class TrainedModels(models.Manager["TrainedModel"]):
    def serving(self) -> "TrainedModel | None":
        return self.exclude(sha256="").defer("text").last()


class TrainedModel(models.Model):
    """A version of the predictor, numbered by its primary key. One that was rejected or long replaced has no text."""

    created_at = models.DateTimeField(default=timezone.now)
    method = models.CharField(max_length=20, default="default", help_text="The GPUTIDE_PREDICTOR that trained it.")
    runs = models.PositiveIntegerField()
    last_run_id = models.PositiveBigIntegerField()
    verdict = models.TextField()
    text = models.TextField(blank=True)
    sha256 = models.CharField(max_length=64, blank=True)

    objects = TrainedModels()

    def __str__(self) -> str:
        return f"Model {self.pk}, from {self.runs} runs"

    @property
    def is_the_papers(self) -> bool:
        return self.method != "default"
