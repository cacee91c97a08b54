from django.db import models
from django.utils import timezone

from gputide.core.history import Job, Run
from reservations.models.accounts import User
from reservations.models.hosts import Host
from reservations.models.reservations import Reservation


class PastRun(models.Model):
    """History for the predictor. It stands on its own, so it outlives the task that it came from."""

    reservation = models.OneToOneField(Reservation, models.SET_NULL, null=True, blank=True, related_name="+")
    user = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    host = models.ForeignKey(Host, models.SET_NULL, null=True, blank=True, related_name="+")
    submitted_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    workload = models.CharField(max_length=200, blank=True, db_index=True)
    job = models.JSONField(help_text="The fields of gputide.core.history.Job.")
    run_seconds = models.FloatField()
    outcome = models.CharField(max_length=20, default="completed")

    def __str__(self) -> str:
        return f"{self.workload}: {self.run_seconds:.0f} s"

    @property
    def run(self) -> Run:
        submitted, ended = (moment.timestamp() if moment else None for moment in (self.submitted_at, self.ended_at))
        return Run(Job(**self.job), self.run_seconds, self.outcome, submitted, ended)


class TrainedModel(models.Model):
    created_at = models.DateTimeField(default=timezone.now)
    runs = models.PositiveIntegerField()
    last_run_id = models.PositiveBigIntegerField()
    text = models.TextField()

    def __str__(self) -> str:
        return f"Model {self.pk}, from {self.runs} runs"
