"""Tasks, their states, and the order in which they may run."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from gputide.core.images import registry_of
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import FETCH_BYTES_PER_SECOND, FETCH_FILES_PER_SECOND, Progress
from gputide.core.reason_codes import Reason
from gputide.core.units import counted
from reservations.messages import TaskMessage
from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.fields import MessageField
from reservations.models.task_details import TaskArray, TaskProgram, TaskResources, TaskTiming
from scheduler.rules import LAUNCH_SECONDS

_PREPARE_SECONDS = 120
_FIRST_PREPARE_SECONDS = 600
_DETAIL_BY_FIELD = {
    field.name: model for model in (TaskProgram, TaskResources, TaskTiming, TaskArray) for field in model._meta.fields
}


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
    coefficient: float | None = None
    """What the paper's method multiplies its estimate by. It is None for the default method."""
    is_from_trial: bool = False
    """It is also set beside a stated time, where `basis` does not say so."""

    def plus(self, seconds: int) -> Self:
        expected = None if self.expected_seconds is None else self.expected_seconds + seconds
        return replace(self, reserved_seconds=self.reserved_seconds + seconds, expected_seconds=expected)

    def expected_end(self, start: datetime) -> datetime | None:
        return None if self.expected_seconds is None else start + timedelta(seconds=self.expected_seconds)


class Task(Record):
    """Who a task belongs to, and where it stands.

    What its borrower asked for is in its details: `program`, `resources`, `timing` and, for an array, `array_details`.
    """

    DETAILS = ("program", "resources", "timing")
    """The details that every task has. Pass them to `select_related` when you load several tasks."""

    user = models.ForeignKey(User, models.PROTECT, related_name="tasks", db_index=False)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="tasks")
    name = models.CharField(max_length=200, blank=True)
    notify = models.JSONField(null=True, blank=True, help_text="The kinds to mail, in place of its user's choice.")

    # Its kind
    is_hold = models.BooleanField(default=False, help_text="It has no command: its user logs in to the host.")
    is_check = models.BooleanField(default=False, help_text="It is only tried, for a short time.")
    is_interactive = models.BooleanField(default=False, help_text="Its user works inside it.")
    standby = models.BooleanField(default=False, help_text="It has no promise and no claim, and costs no quota.")
    # An array has a size. Each of its parts has a parent and an index, and uses the array's inputs and secrets.
    array_size = models.PositiveIntegerField(default=0)
    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="parts", db_index=False)
    array_index = models.PositiveIntegerField(null=True, blank=True)

    # Its state
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    reason = models.CharField(max_length=40, default=Reason.SUBMITTED.value)
    message = MessageField()
    cancel_requested = models.BooleanField(default=False)
    ready_at = models.DateTimeField(
        null=True, blank=True, default=timezone.now, help_text="None while it waits for other tasks."
    )
    closed_at = models.DateTimeField(null=True, blank=True)
    revision = models.PositiveIntegerField(default=0, help_text="Lets a planner notice that its copy is stale.")

    # Its place in the plan
    # This is not one-to-one, because PostgreSQL takes a stronger lock to change a unique column, and that lock
    # blocks foreign keys.
    reservation = models.ForeignKey("Reservation", models.SET_NULL, null=True, blank=True, related_name="+")
    estimates = models.JSONField(default=dict, blank=True, help_text="By kind of GPU.")
    promised_start = models.DateTimeField(null=True, blank=True)
    promised_stop = models.DateTimeField(null=True, blank=True)
    displaced = models.BooleanField(default=False, help_text="It lost a place, so it is planned before other tasks.")
    plan_at = models.DateTimeField(null=True, blank=True, help_text="When a pending task is next tried.")
    is_parked = models.BooleanField(default=False, help_text="It is far back in its user's queue, and is tried rarely.")

    # Its attempts so far
    attempt = models.PositiveIntegerField(default=0)
    restarts = models.PositiveIntegerField(default=0, help_text="Attempts in a row whose work was lost.")
    outlasted_seconds = models.PositiveIntegerField(default=0, help_text="Its longest run that was too short to count.")
    saved_seconds = models.PositiveIntegerField(default=0, help_text="The run time of its earlier pieces.")
    pause = models.ForeignKey("Pause", models.SET_NULL, null=True, blank=True, related_name="+", db_index=False)
    has_failed_to_pause = models.BooleanField(default=False, help_text="In a way that would come again.")
    missed_starts = models.PositiveIntegerField(default=0, help_text="How often in a row no host has launched it.")
    avoided_hosts = models.JSONField(default=list, blank=True, help_text="Ids of the hosts to blame for that.")

    # Its files
    input_bytes = models.PositiveBigIntegerField(default=0)
    input_file_count = models.PositiveIntegerField(default=0, help_text="In those of its inputs that are folders.")
    saved_bytes = models.PositiveBigIntegerField(default=0, help_text="The files that the next piece is given.")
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
            models.Index(fields=["pause"], condition=models.Q(pause__isnull=False), name="task_by_pause"),
        ]

    def __str__(self) -> str:
        return self.name or str(self.program) or f"Hold of {counted(self.resources.gpus, 'GPU')}"

    @classmethod
    def build(cls, **fields: Any) -> Self:
        """Make an unsaved task with its details. Each field goes to the model that has it."""
        fields_by_model: dict[type[models.Model], dict[str, Any]] = defaultdict(dict)
        for name, value in fields.items():
            model = _DETAIL_BY_FIELD.get(name, Task)
            fields_by_model[model][name] = value
        task = cls(message=TaskMessage.WAITING_FOR_PLANNER(), **fields_by_model[Task])
        task.program = TaskProgram(**fields_by_model[TaskProgram])
        task.resources = TaskResources(**fields_by_model[TaskResources])
        task.timing = TaskTiming(**fields_by_model[TaskTiming])
        if task.array_size:
            task.array_details = TaskArray(**fields_by_model[TaskArray])
        return task

    def copy(self) -> Self:
        """Return a copy whose fields, and whose details' fields, can be set without changing this task."""
        twin = copy(self)
        twin.program = copy(self.program)
        twin.resources = copy(self.resources)
        twin.timing = copy(self.timing)
        return twin

    @property
    def details(self) -> list[TaskProgram | TaskResources | TaskTiming | TaskArray]:
        if self.array_size:
            return [self.program, self.resources, self.timing, self.array_details]
        return [self.program, self.resources, self.timing]

    @property
    def noun(self) -> str:
        if self.is_hold:
            return "Hold"
        return "Array" if self.array_size else "Task"

    @property
    def origin(self) -> "Task":
        """The task that was submitted, and so has the inputs and secrets. For a part of an array, that is the array."""
        return self.parent or self

    @property
    def final(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def features(self) -> frozenset[str]:
        """What a host must offer to run the task, in the same words as `Host.features`."""
        features = set()
        if self.program.network:
            features.add("network")
        if self.program.install or self.program.hub_models:
            features.add("install")
        if self.program.dataset_paths:
            features.add("data_path")
        if self.program.image:
            features.add(f"registry {registry_of(self.program.image)}")
        if self.program.image and self.program.network:
            features.add("network in a container")
        if self.is_check and not self.resources.gpus:
            features.add("check")
        if self.is_interactive:
            features.add("sessions")
        if self._needs_a_current_agent:
            features.add("upgrade")
        if self.resources.gpu_share_mib:
            features.add("share")
        if self.is_hold:
            features.add(f"hold {self.user_id}")
        return frozenset(features)

    @property
    def _needs_a_current_agent(self) -> bool:
        needs = self.program.project_needs
        return self.is_cpu_task or self.program.ranks > 1 or (needs is not None and not needs.is_plain)

    @property
    def is_cpu_task(self) -> bool:
        """Whether it is booked in lent time with no GPU. A check that has none needs no lent time."""
        return not self.resources.gpus and not self.is_check

    @property
    def is_pausable(self) -> bool:
        """Whether a host that keeps paused tasks may pause this one."""
        return not self.why_never_paused

    @property
    def why_never_paused(self) -> str:
        """A clause that says so, or an empty string if the task may be paused."""
        timing = self.timing
        applies_by_cause = {
            "it asks not to be": not timing.allows_pause,
            "it must not be requeued": not timing.requeue,
            "it has an exact start": timing.start_at,
            "it asks for a signal, and so saves its work by itself": timing.signal_name,
            "it is on standby": self.standby,
            "an earlier pause of it has failed": self.has_failed_to_pause,
            # The driver can hang on processes that work together across cards.
            "it does not have exactly one whole GPU": self.resources.gpus != 1 or self.resources.gpu_share_mib,
            "it has several ranks": self.program.ranks != 1,
            # A container has no freezer of ours.
            "it runs in a container": self.program.image,
        }
        return next((cause for cause, applies in applies_by_cause.items() if applies), "")

    @property
    def is_or_will_be_paused(self) -> bool:
        if self.pause_id:
            return True
        return self.state == State.RUNNING and self.reservation is not None and self.reservation.has_time_to_pause

    @property
    def runs_in_pieces(self) -> bool:
        """Whether it is meant to go on after the end of its reservation."""
        if self.timing.resumable or self.pause_id:
            return True
        return self.reservation is not None and self.reservation.pause_mib > 0

    @property
    def allowed_seconds(self) -> int:
        """The run time that the task's limit leaves for this attempt."""
        return (self.timing.limit_seconds or MAX_RUN_SECONDS) - self.saved_seconds

    @property
    def transfer_seconds(self) -> int:
        seconds_for_bytes = (self.input_bytes + self.saved_bytes) // FETCH_BYTES_PER_SECOND
        return seconds_for_bytes + self.input_file_count // FETCH_FILES_PER_SECOND

    @property
    def launch_allowance(self) -> int:
        """Seconds to fetch the files, install what they need and start. They double after each missed start."""
        usual_seconds = self.pause.restore_seconds if self.pause else self._preparing_seconds + self.transfer_seconds
        return (LAUNCH_SECONDS + usual_seconds) * int(2**self.missed_starts)

    @property
    def _preparing_seconds(self) -> int:
        program = self.program
        if program.is_first_install and not self.saved_seconds:
            return _FIRST_PREPARE_SECONDS
        if program.install or program.hub_models or program.setup or program.image:
            return _PREPARE_SECONDS
        return 0

    @property
    def prediction(self) -> Estimate | None:
        if self.reservation:
            return Estimate(**self.estimates[self.reservation.gpu_kind])
        if self.timing.time_seconds:
            return Estimate(self.timing.time_seconds, "stated")
        return None

    @property
    def expected_end(self) -> datetime | None:
        """When the task should end, by its progress or else by its prediction.

        It is None for a task that has outlasted its prediction, and for one that ends in a later piece.
        """
        reservation = self.reservation
        prediction = self.prediction
        if reservation is None or prediction is None or self.ended_at:
            return None
        end = reservation.paced_end
        if end is None:
            end = prediction.expected_end(reservation.started_at or reservation.starts_at)
            if end is None or end < timezone.now():
                return None
        if self.runs_in_pieces and end > reservation.reserved_until:
            return None
        return end

    @property
    def progress(self) -> Progress | None:
        reservation = self.reservation
        if reservation is None or reservation.progress_done is None or reservation.progress_total is None:
            return None
        return Progress(reservation.progress_done, reservation.progress_total)

    @property
    def ended_at(self) -> datetime | None:
        if self.reservation and self.reservation.ended_at:
            return self.reservation.ended_at
        return self.closed_at

    @property
    def exit_code(self) -> int | None:
        if self.array_size:
            return self.array_details.highest_exit_code
        return self.reservation.exit_code if self.reservation else None

    @property
    def files_kept_until(self) -> datetime | None:
        if self.files_deleted_at:
            return self.files_deleted_at
        return self.closed_at + settings.KEEP_FILES if self.closed_at else None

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
