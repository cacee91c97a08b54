import shlex
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.utils import timezone

from gputide.core.images import registry_of
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import Progress
from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.hosts import Host
from scheduler.rules import GRACE_SECONDS, LAUNCH_SECONDS

_PREPARE_SECONDS, _FIRST_PREPARE_SECONDS = 120, 600
_FETCH_BYTES_PER_SECOND = 10 * 2**20


class State(models.TextChoices):
    PENDING = "pending"
    SCHEDULED = "scheduled"
    STARTING = "starting"
    RUNNING = "running"
    FINISHING = "finishing"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    PREEMPTED = "preempted"


FINAL_STATES = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED, State.TIMEOUT, State.PREEMPTED})


@dataclass(frozen=True)
class Estimate:
    """How long to book a task for on one kind of GPU, and what that rests on."""

    reserved_seconds: int
    basis: str
    runs: int = 0
    expected_seconds: float | None = None
    chance: float | None = None
    model: int | None = None

    def plus(self, seconds: int) -> Self:
        expected = None if self.expected_seconds is None else self.expected_seconds + seconds
        return replace(self, reserved_seconds=self.reserved_seconds + seconds, expected_seconds=expected)

    def expected_end(self, start: datetime) -> datetime | None:
        return None if self.expected_seconds is None else start + timedelta(seconds=self.expected_seconds)


class Task(Record):
    user = models.ForeignKey(User, models.PROTECT, related_name="tasks")
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="tasks")
    notify = models.JSONField(null=True, blank=True, help_text="The kinds to mail, in place of its user's choice.")

    # What
    name = models.CharField(max_length=200, blank=True)
    command = models.JSONField()
    template = models.CharField(max_length=50, blank=True)
    requirements = models.JSONField(default=list, blank=True, help_text="A template's, in place of the folder's.")
    hub_models = models.JSONField(default=list, blank=True, help_text="For the host to fetch before the start.")
    is_first_install = models.BooleanField(default=False, help_text="Its user has not run this template before.")
    env = models.JSONField(default=dict, blank=True)
    network = models.BooleanField(default=False)
    install = models.BooleanField(default=False)
    setup = models.TextField(blank=True)
    image = models.CharField(max_length=500, blank=True)
    is_check = models.BooleanField(default=False, help_text="A one-minute trial.")
    input_bytes = models.PositiveBigIntegerField(default=0)

    # Resources
    gpus = models.PositiveIntegerField(default=1)
    gpu_model = models.CharField(max_length=200, blank=True)
    min_gpu_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    gpu_share_mib = models.PositiveIntegerField(null=True, blank=True)
    cpus = models.PositiveIntegerField(default=1)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    only_host = models.ForeignKey(Host, models.PROTECT, null=True, blank=True, related_name="+")

    # How long
    time_seconds = models.PositiveIntegerField(null=True, blank=True)
    max_time_seconds = models.PositiveIntegerField(null=True, blank=True)
    min_time_seconds = models.PositiveIntegerField(default=0, help_text="What it has been extended to.")
    risk = models.FloatField(null=True, blank=True)
    workload = models.CharField(max_length=200, blank=True)
    variant = models.CharField(max_length=200, blank=True)
    work_units = models.FloatField(null=True, blank=True)
    params = models.JSONField(default=dict, blank=True)

    # When
    start_at = models.DateTimeField(null=True, blank=True)
    not_before = models.DateTimeField(null=True, blank=True)
    latest_start = models.DateTimeField(null=True, blank=True)
    deadline = models.DateTimeField(null=True, blank=True)

    # Stopping
    grace_seconds = models.PositiveIntegerField(default=GRACE_SECONDS)
    requeue = models.BooleanField(default=True)
    signal_name = models.CharField(max_length=10, blank=True)
    warning_seconds = models.PositiveIntegerField(default=0, help_text="How long before a stop that signal comes.")
    resumable = models.BooleanField(default=False)
    resume_args = models.JSONField(default=list, blank=True)

    # Where it stands
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    reason = models.CharField(max_length=40, default="submitted")
    message = models.TextField(default="Waiting for the planner.")
    revision = models.PositiveIntegerField(default=0, help_text="Lets a planner notice that its copy is stale.")
    attempt = models.PositiveIntegerField(default=0)
    restarts = models.PositiveIntegerField(default=0, help_text="Attempts in a row whose work was lost.")
    outlasted_seconds = models.PositiveIntegerField(default=0, help_text="Its longest run that was too short to count.")
    saved_seconds = models.PositiveIntegerField(default=0, help_text="The run time of its earlier pieces.")
    saved_bytes = models.PositiveBigIntegerField(default=0, help_text="The files that the next piece is given.")
    reservation = models.OneToOneField("Reservation", models.SET_NULL, null=True, blank=True, related_name="+")
    estimates = models.JSONField(default=dict, blank=True, help_text="By kind of GPU.")
    promised_start = models.DateTimeField(null=True, blank=True)
    promised_stop = models.DateTimeField(null=True, blank=True)
    displaced = models.BooleanField(default=False, help_text="It lost a place, so it is planned before other tasks.")
    missed_starts = models.PositiveIntegerField(default=0, help_text="How often in a row no host has launched it.")
    avoided_hosts = models.JSONField(default=list, blank=True, help_text="Ids of the hosts to blame for that.")
    cancel_requested = models.BooleanField(default=False)
    plan_at = models.DateTimeField(null=True, blank=True, help_text="When a pending task is next tried.")
    closed_at = models.DateTimeField(null=True, blank=True)
    log_bytes = models.PositiveBigIntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["user", "-created_at"], name="task_by_user"),
            models.Index(fields=["-created_at"], name="task_by_age"),
            models.Index(fields=["state", "plan_at"], name="task_by_state"),
        ]

    def __str__(self) -> str:
        return self.name or self.template or self.command_line

    @property
    def command_line(self) -> str:
        return shlex.join(self.command)

    @property
    def final(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def features(self) -> frozenset[str]:
        needs = {
            "network": self.network,
            "install": self.install or bool(self.hub_models),
            "check": not self.gpus,
            "share": bool(self.gpu_share_mib),
        }
        return frozenset([*filter(needs.get, needs), *([f"registry {registry_of(self.image)}"] if self.image else [])])

    @property
    def limit_seconds(self) -> int | None:
        return self.time_seconds or self.max_time_seconds

    @property
    def allowed_seconds(self) -> int:
        """What its limit leaves for this attempt."""
        return (self.limit_seconds or MAX_RUN_SECONDS) - self.saved_seconds

    @property
    def transfer_seconds(self) -> int:
        return (self.input_bytes + self.saved_bytes) // _FETCH_BYTES_PER_SECOND

    @property
    def launch_allowance(self) -> int:
        """Seconds to fetch the files, install what they need and start. They double whenever they prove too few."""
        preparing = _PREPARE_SECONDS if self.install or self.hub_models or self.setup or self.image else 0
        if self.is_first_install and not self.saved_seconds:
            preparing = _FIRST_PREPARE_SECONDS
        return (LAUNCH_SECONDS + preparing + self.transfer_seconds) << self.missed_starts

    @property
    def prediction(self) -> Estimate | None:
        if self.reservation:
            return Estimate(**self.estimates[self.reservation.gpu_kind])
        return Estimate(self.time_seconds, "stated") if self.time_seconds else None

    @property
    def expected_end(self) -> datetime | None:
        """By its progress, or else by its prediction. None for a resumable task whose end lies in a later piece."""
        if (reservation := self.reservation) is None or self.ended_at or self.prediction is None:
            return None
        end = reservation.paced_end or self.prediction.expected_end(reservation.started_at or reservation.starts_at)
        is_beyond = end and self.resumable and end > reservation.reserved_until
        is_outlasted = end and not reservation.paced_end and end < timezone.now()
        return None if is_beyond or is_outlasted else end

    @property
    def progress(self) -> Progress | None:
        reservation = self.reservation
        if reservation is None or reservation.progress_done is None or reservation.progress_total is None:
            return None
        return Progress(reservation.progress_done, reservation.progress_total)

    @property
    def ended_at(self) -> datetime | None:
        return (self.reservation and self.reservation.ended_at) or self.closed_at

    @property
    def channel(self) -> str:
        return f"task.{self.pk}"

    @property
    def log_channel(self) -> str:
        return f"log.{self.pk}"
