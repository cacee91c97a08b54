"""Uploads, and the files and logs of tasks."""

from django.db import models
from django.utils import timezone

from reservations.models.accounts import Team, User
from reservations.models.base import Record
from reservations.models.store import Content
from reservations.models.tasks import Task


class Upload(Record):
    """A file or a folder that a user has sent. A folder's hash, size and content are those of its manifest's index."""

    user = models.ForeignKey(User, models.CASCADE, related_name="uploads")
    content = models.ForeignKey(Content, models.PROTECT, null=True, blank=True, related_name="uploads")
    is_folder = models.BooleanField(default=False)
    sha256 = models.CharField(max_length=64)
    size_bytes = models.PositiveBigIntegerField()
    received_bytes = models.PositiveBigIntegerField(help_text="It reaches the size only once the hash has matched.")
    unpacked_bytes = models.PositiveBigIntegerField(null=True, blank=True, help_text="Set once checked as an archive.")
    entry_count = models.PositiveIntegerField(default=0, help_text="Of a folder.")
    videos = models.JSONField(default=dict, blank=True, help_text='Once read, as an "archive" or as a "file".')
    tar_sha256 = models.CharField(max_length=64, blank=True, help_text="Of a folder, once an older agent needs it.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "sha256", "is_folder"], name="upload_once_for_each_user_and_kind")
        ]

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
    """A file that a task made or changed."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="outputs", db_index=False)
    path = models.TextField()
    size_bytes = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    executable = models.BooleanField(default=False)
    mode = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Its permissions, if they are known.")
    modified_at = models.FloatField(
        default=0, help_text="In Unix seconds. Programs pick their latest checkpoint by it."
    )
    content = models.ForeignKey(Content, models.PROTECT, related_name="outputs", db_index=False)

    class Meta:
        indexes = [models.Index(fields=["content", "task"], name="output_by_content")]
        constraints = [models.UniqueConstraint(fields=["task", "path"], name="output_path_unique")]

    def __str__(self) -> str:
        return self.path


class OutputLayout(models.Model):
    """The links and the folders that a task has made or changed, as its last attempt left them."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="+")
    folders = models.JSONField(default=dict, blank=True, help_text="When each was modified, in Unix seconds.")
    links = models.JSONField(default=dict, blank=True, help_text="The target of each.")
    torn_folders = models.JSONField(default=list, blank=True, help_text="A task that resumes does not get these.")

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


class UnmergedChanges(models.Model):
    """A batch of a result that has arrived whole, but whose files do not have their `Output` rows yet."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="unmerged_changes")
    manifest = models.BinaryField()
    is_last = models.BooleanField(default=False, help_text="The last batch of a result has its links and folders.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Changes to task {self.task_id}"


class LiveCopy(Record):
    """The files of a running task as they were when someone asked for them."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="live_copies")
    attempt = models.PositiveIntegerField()
    paths = models.JSONField(null=True, blank=True, help_text="The files whose contents are wanted. Null means all.")
    manifest = models.BinaryField(default=b"")
    notes = models.JSONField(default=list, blank=True)
    problem = models.TextField(blank=True, help_text="Why it will not come, or is gone.")
    taken_at = models.DateTimeField(null=True, blank=True, help_text="Null until the host has answered.")
    used_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.pk


class KeptContent(models.Model):
    """A content that a task's host has sent, and that is kept until it is an output, or for a live copy."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="kept_contents")
    content = models.ForeignKey(Content, models.PROTECT, related_name="kept_for", db_index=False)
    live_copy = models.ForeignKey(LiveCopy, models.CASCADE, null=True, blank=True, related_name="kept_contents")

    class Meta:
        indexes = [models.Index(fields=["content", "task", "live_copy"], name="kept_by_content")]

    def __str__(self) -> str:
        return f"{self.content_id} for {self.task_id}"


class Share(Record):
    """A user or a team that may read a task's log and results."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="shares")
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="+")
    team = models.ForeignKey(Team, models.CASCADE, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["created_at", "pk"]
        constraints = [
            models.UniqueConstraint(fields=["task", "user"], name="share_once_for_each_user"),
            models.UniqueConstraint(fields=["task", "team"], name="share_once_for_each_team"),
        ]

    def __str__(self) -> str:
        return f"the team {self.team}" if self.team else str(self.user)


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
