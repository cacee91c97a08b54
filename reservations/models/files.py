"""Uploads, and the files and logs of tasks."""

from django.db import models

from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.tasks import Task


class Upload(Record):
    user = models.ForeignKey(User, models.CASCADE, related_name="uploads")
    file = models.FileField()
    sha256 = models.CharField(max_length=64)
    size_bytes = models.PositiveBigIntegerField()
    received_bytes = models.PositiveBigIntegerField(help_text="It reaches the size only once the hash has matched.")
    unpacked_bytes = models.PositiveBigIntegerField(null=True, blank=True, help_text="Set once checked as an archive.")
    videos = models.JSONField(default=dict, blank=True, help_text='Once read, as an "archive" or as a "file".')

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "sha256"], name="upload_once_for_each_user")]

    def __str__(self) -> str:
        return self.sha256[:12]

    @property
    def is_whole(self) -> bool:
        return self.received_bytes == self.size_bytes


class Dataset(Record):
    """An upload with a name, which stays until it is deleted."""

    user = models.ForeignKey(User, models.CASCADE, related_name="datasets", db_index=False)
    name = models.CharField(max_length=64)
    upload = models.ForeignKey(Upload, models.PROTECT, related_name="datasets")
    team = models.ForeignKey(Team, models.SET_NULL, null=True, blank=True, related_name="+", help_text="Shared with.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "name"], name="dataset_name_unique")]

    def __str__(self) -> str:
        return self.name


class Input(models.Model):
    task = models.ForeignKey(Task, models.CASCADE, related_name="inputs")
    upload = models.ForeignKey(Upload, models.PROTECT, related_name="inputs")
    path = models.TextField()
    unpack = models.BooleanField(default=False)
    is_dataset = models.BooleanField(default=False, help_text="It is mounted under the name in `path`.")

    class Meta:
        ordering = ["pk"]  # A later input replaces an earlier one of the same name.

    def __str__(self) -> str:
        return self.path


class Output(models.Model):
    """A file that a task made or changed. An attempt's files stay in the one tar that its host sent."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="outputs", db_index=False)
    path = models.TextField()
    size_bytes = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    executable = models.BooleanField(default=False)
    mode = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Its permissions, if they are known.")
    modified_at = models.FloatField(
        default=0, help_text="In Unix seconds. Programs pick their latest checkpoint by it."
    )
    archive = models.CharField(max_length=100)
    offset = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "path"], name="output_path_unique")]

    def __str__(self) -> str:
        return self.path


class OutputLayout(models.Model):
    """The links and the folders that a task has made or changed, as its last attempt left them."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="+")
    folders = models.JSONField(default=dict, blank=True, help_text="When each was modified, in Unix seconds.")
    links = models.JSONField(default=dict, blank=True, help_text="The target of each.")

    def __str__(self) -> str:
        return f"The links and folders of task {self.task_id}"


class Deletion(models.Model):
    """A file that a resumable task has deleted, and so must not find again among its inputs."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="deletions", db_index=False)
    path = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "path"], name="deletion_path_unique")]

    def __str__(self) -> str:
        return self.path


class UnmergedArchive(models.Model):
    """A tar of outputs that has arrived whole, but whose files do not all have their `Output` rows yet."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="unmerged_archives")
    name = models.CharField(max_length=100)
    merged_count = models.PositiveIntegerField(default=0, help_text="How many of its entries are done.")
    earlier_names = models.JSONField(default=list, help_text="The archives that it may leave with no file in use.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class LogChunk(models.Model):
    """A part of a task's log. It is kept as bytes, because a program may print anything.

    Offsets also count the bytes that have been trimmed from the log, so they never change.
    """

    task = models.ForeignKey(Task, models.CASCADE, related_name="log_chunks", db_index=False)
    start = models.PositiveBigIntegerField()
    end = models.PositiveBigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "end"], name="log_chunk_unique")]

    def __str__(self) -> str:
        return f"{self.task_id} {self.start}-{self.end}"
