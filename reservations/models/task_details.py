"""What a borrower has asked of a task, in one table for each subject.

These rows seldom change after submission, and saving a task does not save them. Their task's lock guards them.
"""

import shlex

import msgspec
from django.db import models

from gputide.core.projects.needs import ProjectNeeds
from gputide.core.protocol import FETCH_BYTES_PER_SECOND
from reservations.models.hosts import Host
from scheduler.rules import GRACE_SECONDS


class TaskProgram(models.Model):
    """What a task runs, and in what environment."""

    task = models.OneToOneField("Task", models.CASCADE, primary_key=True, related_name="program")
    asked = models.JSONField(default=dict, blank=True, help_text="The request without its secrets, to run it again.")

    command = models.JSONField(default=list, blank=True)
    resume_args = models.JSONField(default=list, blank=True, help_text="Added to the command when it is resumed.")
    slurm = models.JSONField(null=True, blank=True, help_text="Set if the command is a Slurm batch script.")

    env = models.JSONField(default=dict, blank=True)
    sealed_secrets = models.TextField(blank=True, editable=False)
    network = models.BooleanField(default=False)
    install = models.BooleanField(default=False)
    install_from = models.CharField(max_length=300, blank=True, help_text="The file that the borrower has chosen.")
    python = models.CharField(max_length=100, blank=True, help_text="The version that the borrower has chosen.")
    project = models.JSONField(null=True, blank=True, help_text="What its project needs of a host.")
    setup = models.TextField(blank=True)
    image = models.CharField(max_length=500, blank=True)
    dataset_bytes = models.JSONField(default=dict, blank=True, help_text="The size of each data set, by upload id.")
    dataset_paths = models.JSONField(default=dict, blank=True, help_text="Places in the folder, by data set's name.")

    template = models.CharField(max_length=50, blank=True)
    requirements = models.JSONField(default=list, blank=True, help_text="A template's packages to install.")
    hub_models = models.JSONField(default=list, blank=True, help_text="Models for the host to fetch before the start.")
    is_first_install = models.BooleanField(default=False, help_text="The user has not run this template before.")

    # These describe the program to the predictor.
    workload = models.CharField(max_length=200, blank=True)
    variant = models.CharField(max_length=200, blank=True)
    work_units = models.FloatField(null=True, blank=True)
    params = models.JSONField(default=dict, blank=True)

    def __str__(self) -> str:
        return self.template or self.command_line

    @property
    def command_line(self) -> str:
        return shlex.join(self.command)

    @property
    def project_needs(self) -> ProjectNeeds | None:
        return None if self.project is None else msgspec.convert(self.project, ProjectNeeds)

    @property
    def ranks(self) -> int:
        """How many processes a batch script's `srun` starts."""
        return int((self.slurm or {}).get("ntasks", 1))

    @property
    def dataset_seconds(self) -> dict[str, int]:
        """How long each data set takes to reach a host that lacks it. That delays the start, but books no GPU."""
        return {upload_id: size // FETCH_BYTES_PER_SECOND for upload_id, size in self.dataset_bytes.items()}


class TaskResources(models.Model):
    """The GPUs, CPUs and memory that a task asks for."""

    task = models.OneToOneField("Task", models.CASCADE, primary_key=True, related_name="resources")
    gpus = models.PositiveIntegerField(default=1)
    gpu_model = models.CharField(max_length=200, blank=True)
    min_gpu_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    gpu_share_mib = models.PositiveIntegerField(null=True, blank=True)
    cpus = models.PositiveIntegerField(default=1)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    all_memory = models.BooleanField(default=False, help_text="It takes all the memory that its host offers.")
    untrimmed = models.JSONField(null=True, blank=True, help_text="What it asked for, if right-sizing gave it less.")
    is_stand_in = models.BooleanField(default=False, help_text="It is a check, and what it asked for was not free.")
    only_host = models.ForeignKey(Host, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        verbose_name_plural = "task resources"

    def __str__(self) -> str:
        return f"The resources of task {self.task_id}"


class TaskTiming(models.Model):
    """How long a task may run, when it may run, and how it is stopped."""

    task = models.OneToOneField("Task", models.CASCADE, primary_key=True, related_name="timing")

    time_seconds = models.PositiveIntegerField(null=True, blank=True, help_text="A stated time, booked in full.")
    max_time_seconds = models.PositiveIntegerField(null=True, blank=True, help_text="A cap on a predicted time.")
    min_time_seconds = models.PositiveIntegerField(default=0, help_text="The time that it has been extended to.")
    risk = models.FloatField(null=True, blank=True, help_text="The accepted chance of not finishing in time.")

    start_at = models.DateTimeField(null=True, blank=True, help_text="An exact start.")
    end_at = models.DateTimeField(
        null=True, blank=True, help_text="When its GPUs are free again, after an exact start."
    )
    not_before = models.DateTimeField(null=True, blank=True)
    latest_start = models.DateTimeField(null=True, blank=True)
    deadline = models.DateTimeField(null=True, blank=True)

    grace_seconds = models.PositiveIntegerField(default=GRACE_SECONDS)
    signal_name = models.CharField(max_length=10, blank=True, help_text="The signal that warns it of a stop.")
    warning_seconds = models.PositiveIntegerField(default=0, help_text="How long before a stop that signal comes.")
    requeue = models.BooleanField(default=True)
    resumable = models.BooleanField(default=False)
    allows_pause = models.BooleanField(default=True)

    def __str__(self) -> str:
        return f"The timing of task {self.task_id}"

    @property
    def limit_seconds(self) -> int | None:
        return self.time_seconds or self.max_time_seconds

    @property
    def counted_grace_seconds(self) -> int:
        """The part of the grace that counts in a quota. The usual grace is free, so that whole hours add up."""
        return max(0, self.grace_seconds - GRACE_SECONDS)


class TaskArray(models.Model):
    """What only an array has. An array never runs itself: its parts are copies of it, one for each index."""

    task = models.OneToOneField("Task", models.CASCADE, primary_key=True, related_name="array_details")
    max_running = models.PositiveIntegerField(null=True, blank=True)
    counts = models.JSONField(default=dict, blank=True, help_text="How many of its parts are in each state.")
    highest_exit_code = models.IntegerField(null=True, blank=True)
    whole_array = models.ForeignKey(
        "Task",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="Set if it runs some of that array's indices again.",
    )

    def __str__(self) -> str:
        return f"The array {self.task_id}"
