"""Tasks whose processes stand frozen on their hosts."""

from datetime import datetime, timedelta

from django.db import models

from gputide.core.pausing import MAX_UNBOOKED_SECONDS
from reservations.models.hosts import Host
from reservations.models.tasks import Task


class Pause(models.Model):
    """It lasts from the end of one piece until the next has started. Its host's lock guards it."""

    task = models.OneToOneField(Task, models.CASCADE, related_name="+")
    host = models.ForeignKey(Host, models.PROTECT, related_name="pauses")
    token = models.CharField(max_length=64, editable=False, help_text="The next piece has it too.")
    paused_at = models.DateTimeField()
    held_mib = models.PositiveIntegerField(help_text="What it takes of the host's room for paused tasks.")
    host_log_bytes = models.PositiveBigIntegerField(default=0, help_text="The host's own log goes on from here.")

    put_off_count = models.PositiveIntegerField(default=0, help_text="How often its host could not try a restore.")
    not_before = models.DateTimeField(null=True, blank=True, help_text="When that is next tried, at the earliest.")

    # What the next piece must have.
    gpu_uuid = models.CharField(max_length=200)
    memory_mib = models.PositiveIntegerField()
    restore_seconds = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"Task {self.task_id}, since {self.paused_at:%Y-%m-%d %H:%M}"

    @property
    def must_be_booked_by(self) -> datetime:
        return self.paused_at + timedelta(seconds=MAX_UNBOOKED_SECONDS)
