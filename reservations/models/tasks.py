import shlex
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from gputide.core.images import registry_of
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import FETCH_BYTES_PER_SECOND, Progress
from gputide.core.units import counted
from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.hosts import Host
from scheduler.rules import GRACE_SECONDS, LAUNCH_SECONDS

_PREPARE_SECONDS, _FIRST_PREPARE_SECONDS = 120, 600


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
    NAMED_BY = ("name", "template", "command", "gpus")

    user = models.ForeignKey(User, models.PROTECT, related_name="tasks", db_index=False)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="tasks")
    notify = models.JSONField(null=True, blank=True, help_text="The kinds to mail, in place of its user's choice.")

    # What
    name = models.CharField(max_length=200, blank=True)
    command = models.JSONField()
    template = models.CharField(max_length=50, blank=True)
    requirements = models.JSONField(default=list, blank=True, help_text="A template's, in place of the folder's.")
    hub_models = models.JSONField(default=list, blank=True, help_text="For the host to fetch before the start.")
    is_first_install = models.BooleanField(default=False, help_text="Its user has not run this template before.")
    is_hold = models.BooleanField(default=False, help_text="It has no command: its user logs in to the host.")
    slurm = models.JSONField(null=True, blank=True, help_text="Set for a batch script.")
    asked = models.JSONField(default=dict, blank=True, help_text="The request but for its secrets, to run it again.")
    env = models.JSONField(default=dict, blank=True)
    sealed_secrets = models.TextField(blank=True, editable=False)
    network = models.BooleanField(default=False)
    install = models.BooleanField(default=False)
    setup = models.TextField(blank=True)
    image = models.CharField(max_length=500, blank=True)
    is_check = models.BooleanField(default=False, help_text="A one-minute trial.")
    input_bytes = models.PositiveBigIntegerField(default=0)
    dataset_bytes = models.JSONField(default=dict, blank=True, help_text="By the id of the upload.")

    # Many. An array never runs itself. Its parts are copies of it, and use its inputs, secrets and dependencies.
    array_size = models.PositiveIntegerField(default=0)
    max_running = models.PositiveIntegerField(null=True, blank=True)
    array_counts = models.JSONField(default=dict, blank=True, help_text="Of its parts, by state.")
    highest_exit_code = models.IntegerField(null=True, blank=True)
    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="parts", db_index=False)
    whole_array = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="It runs some of that one's indices again.",
    )
    array_index = models.PositiveIntegerField(null=True, blank=True)

    # Resources
    gpus = models.PositiveIntegerField(default=1)
    gpu_model = models.CharField(max_length=200, blank=True)
    min_gpu_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    gpu_share_mib = models.PositiveIntegerField(null=True, blank=True)
    cpus = models.PositiveIntegerField(default=1)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    all_memory = models.BooleanField(default=False, help_text="All that its host offers, so that it is alone there.")
    untrimmed = models.JSONField(null=True, blank=True, help_text="What it asked for, if right-sizing gave it less.")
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
    standby = models.BooleanField(default=False, help_text="It has no promise and no claim, and costs no quota.")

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
    ready_at = models.DateTimeField(
        null=True, blank=True, default=timezone.now, help_text="None while it waits for other tasks."
    )
    revision = models.PositiveIntegerField(default=0, help_text="Lets a planner notice that its copy is stale.")
    attempt = models.PositiveIntegerField(default=0)
    restarts = models.PositiveIntegerField(default=0, help_text="Attempts in a row whose work was lost.")
    outlasted_seconds = models.PositiveIntegerField(default=0, help_text="Its longest run that was too short to count.")
    saved_seconds = models.PositiveIntegerField(default=0, help_text="The run time of its earlier pieces.")
    saved_bytes = models.PositiveBigIntegerField(default=0, help_text="The files that the next piece is given.")
    # Not one-to-one: PostgreSQL takes a stronger lock to change a unique column, and that one blocks foreign keys.
    reservation = models.ForeignKey("Reservation", models.SET_NULL, null=True, blank=True, related_name="+")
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
    output_bytes = models.PositiveBigIntegerField(default=0)
    files_deleted_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["user", "-created_at"], name="task_by_user"),
            models.Index(fields=["-created_at"], name="task_by_age"),
            models.Index(fields=["state", "plan_at"], name="task_by_state"),
            models.Index(fields=["user", "-created_at"], condition=models.Q(closed_at=None), name="open_task_by_user"),
            models.Index(
                fields=["user", "-closed_at"], condition=models.Q(closed_at__isnull=False), name="task_by_end"
            ),
            models.Index(fields=["user", "output_bytes"], name="task_output_by_user"),
            # Without the condition, SQLite would take it for a quick way to the tasks that have no parent.
            models.Index(fields=["parent"], condition=models.Q(parent__isnull=False), name="part_by_array"),
            models.Index(fields=["closed_at"], condition=models.Q(array_size__gt=0), name="array_by_end"),
        ]

    def __str__(self) -> str:
        return self.name or self.template or self.command_line or f"Hold of {counted(self.gpus, 'GPU')}"

    @property
    def noun(self) -> str:
        return "Hold" if self.is_hold else "Array" if self.array_size else "Task"

    @property
    def origin(self) -> "Task":
        return self.parent or self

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
        registry = [f"registry {registry_of(self.image)}"] if self.image else []
        return frozenset([*filter(needs.get, needs), *registry, *([f"hold {self.user_id}"] if self.is_hold else [])])

    @property
    def limit_seconds(self) -> int | None:
        return self.time_seconds or self.max_time_seconds

    @property
    def allowed_seconds(self) -> int:
        """What its limit leaves for this attempt."""
        return (self.limit_seconds or MAX_RUN_SECONDS) - self.saved_seconds

    @property
    def counted_grace_seconds(self) -> int:
        """In a quota. The usual grace is free, so that whole hours add up."""
        return max(0, self.grace_seconds - GRACE_SECONDS)

    @property
    def transfer_seconds(self) -> int:
        return (self.input_bytes + self.saved_bytes) // FETCH_BYTES_PER_SECOND

    @property
    def dataset_seconds(self) -> dict[str, int]:
        """To bring each to a host that lacks it. That puts the start off, but books no GPU."""
        return {upload_id: size // FETCH_BYTES_PER_SECOND for upload_id, size in self.dataset_bytes.items()}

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
    def exit_code(self) -> int | None:
        return self.reservation.exit_code if self.reservation else self.highest_exit_code

    @property
    def files_kept_until(self) -> datetime | None:
        return self.files_deleted_at or (self.closed_at and self.closed_at + settings.KEEP_FILES)

    @property
    def channel(self) -> str:
        return f"task.{self.pk}"

    @property
    def log_channel(self) -> str:
        return f"log.{self.pk}"


class Dependency(models.Model):
    class On(models.TextChoices):
        COMPLETED = "completed", "It has completed"
        FAILED = "failed", "It has ended in any other way"
        FINAL = "final", "It has ended in any way"
        STARTED = "started", "It has started, or never will"

    task = models.ForeignKey(Task, models.CASCADE, related_name="dependencies")
    earlier = models.ForeignKey(Task, models.PROTECT, related_name="dependants")
    on = models.CharField(max_length=20, choices=On)
    path = models.TextField(blank=True, help_text="Where the earlier task's outputs go. Blank takes none.")
    is_decided = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["earlier"], condition=models.Q(is_decided=False), name="dependency_open")]

    def __str__(self) -> str:
        return f"{self.task_id} after {self.earlier_id}"
