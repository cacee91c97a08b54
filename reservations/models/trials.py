"""Trials, which are attempts that have shown how long their command takes."""

from django.db import models
from django.utils import timezone

from gputide.core.history.runs import Job
from reservations.models.tasks import Task


class Trial(models.Model):
    """What one attempt has measured. It predicts later tasks of the same user, project and command."""

    task = models.ForeignKey(Task, models.SET_NULL, null=True, blank=True, related_name="+")
    command_key = models.CharField(max_length=32, db_index=True, help_text="The same for the tasks that it predicts.")
    created_at = models.DateTimeField(default=timezone.now)
    outranks_model = models.BooleanField(help_text="It is a check, or no run has completed since one.")
    is_part_of_array = models.BooleanField(default=False)
    is_whole = models.BooleanField(help_text="It ran to its end.")

    # What it ran on
    gpu_kind = models.CharField(max_length=220)
    gpu_tflops = models.FloatField(null=True, blank=True)
    cpus = models.PositiveIntegerField()
    work_units = models.FloatField(null=True, blank=True)

    # What it has measured
    startup_seconds = models.FloatField()
    work_seconds = models.FloatField(help_text="How long all of its work takes, after the start-up.")
    total_steps = models.FloatField(null=True, blank=True, help_text="The total that its progress counts up to.")
    peak_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    gpu_percent = models.FloatField(null=True, blank=True, help_text="The mean utilisation, after the start-up.")

    # How the first run that it has predicted has turned out
    inference = models.CharField(max_length=20, blank=True)
    error = models.FloatField(null=True, blank=True, help_text="The logarithm of real time over predicted time.")
    is_error_a_lower_bound = models.BooleanField(default=False, help_text="That run used up its time.")

    def __str__(self) -> str:
        return f"The trial of task {self.task_id}"

    @property
    def job(self) -> Job:
        return Job(gpu_model=self.gpu_kind, gpu_tflops=self.gpu_tflops, cpus=self.cpus, work_units=self.work_units)

    @property
    def run_seconds(self) -> float:
        return self.startup_seconds + self.work_seconds

    @property
    def seconds_per_step(self) -> float | None:
        return self.work_seconds / self.total_steps if self.total_steps else None
