from django.db import models

from reservations.models.accounts import User
from reservations.models.base import Record
from reservations.models.tasks import Task


class Upload(Record):
    user = models.ForeignKey(User, models.CASCADE, related_name="uploads")
    file = models.FileField()
    sha256 = models.CharField(max_length=64)
    size_bytes = models.PositiveBigIntegerField()
    unpacked_bytes = models.PositiveBigIntegerField(null=True, blank=True, help_text="Set once checked as an archive.")
    videos = models.JSONField(default=dict, blank=True, help_text='Once read, as an "archive" or as a "file".')

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "sha256"], name="upload_once_for_each_user")]

    def __str__(self) -> str:
        return self.sha256[:12]


class Input(models.Model):
    task = models.ForeignKey(Task, models.CASCADE, related_name="inputs")
    upload = models.ForeignKey(Upload, models.PROTECT, related_name="inputs")
    path = models.TextField()
    unpack = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]  # a later input replaces an earlier one of the same name

    def __str__(self) -> str:
        return self.path


class Output(models.Model):
    """A file that a task made or changed. An attempt's files stay in the one tar that its host sent."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="outputs", db_index=False)
    path = models.TextField()
    size_bytes = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    executable = models.BooleanField(default=False)
    modified_at = models.FloatField(
        default=0, help_text="In Unix seconds. Programs pick their latest checkpoint by it."
    )
    archive = models.CharField(max_length=100)
    offset = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "path"], name="output_path_unique")]

    def __str__(self) -> str:
        return self.path


class Deletion(models.Model):
    """A file that a resumable task has deleted, and so must not find again among its inputs."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="deletions", db_index=False)
    path = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "path"], name="deletion_path_unique")]

    def __str__(self) -> str:
        return self.path


class LogChunk(models.Model):
    """Bytes, not text: a program may print anything. Offsets count trimmed bytes too, so they never change."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="log_chunks", db_index=False)
    start = models.PositiveBigIntegerField()
    end = models.PositiveBigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "end"], name="log_chunk_unique")]

    def __str__(self) -> str:
        return f"{self.task_id} {self.start}-{self.end}"
