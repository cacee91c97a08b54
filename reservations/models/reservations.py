"""Reservations, and their claims on GPUs."""

import secrets
from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.hosts import Gpu, Host
from reservations.models.tasks import Task
from scheduler.rules import GRACE_SECONDS


def new_token() -> str:
    return secrets.token_hex(12)


class Reservation(Record):
    """GPUs, CPUs and memory of one host that are kept for a task for one interval: one attempt at the task."""

    class Stage(models.TextChoices):
        PLANNED = "planned", "Planned, and may still move"
        GRANTED = "granted", "The host may run it"
        ENDED = "ended", "Its processes are gone, and its files are on their way"
        CLOSED = "closed", "Over"

    OCCUPYING = (Stage.PLANNED, Stage.GRANTED)
    """The stages in which a reservation keeps its GPUs from others."""

    TASK_DETAILS = tuple(f"task__{name}" for name in Task.DETAILS)
    """Pass these to `select_related` to load reservations together with their tasks."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="reservations")
    host = models.ForeignKey(Host, models.PROTECT, related_name="reservations", db_index=False)
    user = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="+", db_index=False)
    token = models.CharField(max_length=64, unique=True, default=new_token, editable=False)
    stage = models.CharField(max_length=20, choices=Stage, default=Stage.PLANNED)
    is_standby = models.BooleanField(default=False, help_text="It has no claims, and planning takes no account of it.")
    attempt = models.PositiveIntegerField(null=True, blank=True)

    gpu_uuids = models.JSONField()
    gpu_kind = models.CharField(max_length=220)
    gpu_share_mib = models.PositiveIntegerField(null=True, blank=True)
    gpu_count = models.FloatField(help_text="For quotas and accounts, in which a share is its part of the card.")
    cpus = models.PositiveIntegerField()
    memory_mib = models.PositiveIntegerField()

    # starts_at < stop_by <= kill_by <= ends_at: launch and run time, then a pause and grace, then turnover.
    starts_at = models.DateTimeField()
    run_seconds = models.PositiveIntegerField()
    stop_by = models.DateTimeField()
    kill_by = models.DateTimeField()
    ends_at = models.DateTimeField()
    pause_seconds = models.PositiveIntegerField(default=0, help_text="If any, it may be paused at its stop.")
    pause_mib = models.PositiveIntegerField(default=0, help_text="The room that is kept for that.")

    granted_at = models.DateTimeField(null=True, blank=True)
    stop_reason = models.CharField(max_length=40, blank=True, help_text="Why its time was cut short.")
    warned_of = models.DateTimeField(null=True, blank=True, help_text="The last stop that was looked ahead to.")
    log_offset = models.PositiveBigIntegerField(default=0, help_text="Where it begins in the task's log.")

    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    was_interrupted = models.BooleanField(default=False, help_text="It did not end by itself.")
    held_mib = models.PositiveIntegerField(null=True, blank=True, help_text="Set if it has ended in a pause.")
    peak_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    cpus_used = models.FloatField(null=True, blank=True)
    saved_seconds = models.PositiveIntegerField(
        default=0, help_text="How far in a resumable task's files were last saved."
    )
    has_progressed = models.BooleanField(default=False, help_text="Those files hold work that it need not do again.")

    refunded_seconds = models.FloatField(default=0, help_text="Run time that lost capacity made worthless.")
    charged_gpu_seconds = models.FloatField(default=0, help_text="Against quotas. It is set when it is closed.")
    watts_sum = models.FloatField(default=0)
    watts_samples = models.PositiveIntegerField(default=0)
    gpu_used_at = models.DateTimeField(null=True, blank=True, help_text="When it last used a GPU, or may have.")
    was_told_of_unused_gpu = models.BooleanField(default=False)
    idle_since = models.DateTimeField(null=True, blank=True, help_text="For an interactive task that nobody uses.")
    idle_release_at = models.DateTimeField(null=True, blank=True, help_text="Its user has been warned of this.")

    unix_account = models.CharField(max_length=64, blank=True, help_text="A holder's.")
    squatters = models.JSONField(default=list, blank=True, help_text="Others whom a holder has been told of.")

    progress_done = models.FloatField(null=True, blank=True)
    progress_total = models.FloatField(null=True, blank=True)
    paced_end = models.DateTimeField(null=True, blank=True, help_text="When it will be done, at its present pace.")
    first_progress_at = models.DateTimeField(null=True, blank=True, help_text="When its start-up was over.")
    first_progress_share = models.FloatField(default=0, help_text="How much of the total it had done by then.")

    class Meta:
        indexes = [
            models.Index(fields=["host", "stage"], name="reservation_by_host"),
            models.Index(fields=["stage", "starts_at"], name="reservation_by_stage"),
            models.Index(fields=["host", "kill_by"], name="reservation_by_last_moment"),
            # These have all that a week's quota needs.
            models.Index(fields=["user", "ended_at", "started_at", "charged_gpu_seconds"], name="reservation_by_user"),
            models.Index(fields=["team", "ended_at", "started_at", "charged_gpu_seconds"], name="reservation_by_team"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["task"], condition=~models.Q(stage="closed"), name="one_open_reservation")
        ]

    def __str__(self) -> str:
        return f"{self.task_id} from {self.starts_at:%Y-%m-%d %H:%M}"

    @property
    def reserved_until(self) -> datetime:
        """When the task gets SIGTERM. Run time counts from the start of the process, once that is known."""
        if self.started_at is None:
            return self.stop_by
        return min(self.started_at + timedelta(seconds=self.run_seconds), self.stop_by)

    @property
    def is_a_piece(self) -> bool:
        """Whether the task is meant to go on after it."""
        return self.pause_mib > 0 or self.task.timing.resumable

    @property
    def has_time_to_pause(self) -> bool:
        """Whether its host may pause it, and can still do so before the task must be gone."""
        needed = timedelta(seconds=self.pause_seconds + self.task.timing.grace_seconds)
        return self.pause_seconds > 0 and timezone.now() + needed <= self.kill_by

    @property
    def used_seconds(self) -> float | None:
        """How long its processes lived, or None until they have ended."""
        if self.started_at is None or self.ended_at is None:
            return None
        return (self.ended_at - self.started_at).total_seconds()

    def ran_seconds(self, now: datetime) -> float:
        """How much of its run time has been used. The grace is not part of that."""
        if self.started_at is None:
            return 0
        until = min(self.ended_at or now, self.reserved_until)
        return max(0, (until - self.started_at).total_seconds())

    def charged_seconds(self, now: datetime) -> float:
        """What an ended attempt costs in quotas. Pausing, the usual grace and what has been refunded are free."""
        if self.is_standby:
            return 0
        used_seconds = self.used_seconds or 0
        without_free_grace = max(self.ran_seconds(now), used_seconds - GRACE_SECONDS - self.pause_seconds)
        return min(without_free_grace, used_seconds - self.refunded_seconds)

    def unsaved_seconds(self, now: datetime) -> float:
        """How much work a stop would lose now. A resumable task loses only about the time to save and to restore."""
        task = self.task
        if task.timing.resumable:
            return min(self.ran_seconds(now), task.launch_allowance + task.timing.grace_seconds)
        return task.saved_seconds + self.ran_seconds(now)


class Claim(models.Model):
    """One GPU of a reservation. The database refuses two claims on a GPU that overlap, unless both are shares."""

    reservation = models.ForeignKey(Reservation, models.CASCADE, related_name="claims")
    gpu = models.ForeignKey(Gpu, models.PROTECT, related_name="claims")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    is_share = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.CheckConstraint(condition=models.Q(ends_at__gt=models.F("starts_at")), name="claim_not_empty")
        ]

    def __str__(self) -> str:
        return f"GPU {self.gpu_id} from {self.starts_at} to {self.ends_at}"
