"""The store, which holds each content once for each user. docs/contributors/store.md explains how it works."""

from django.db import models
from django.utils import timezone

from reservations.models.accounts import User
from reservations.models.tasks import Task


class Content(models.Model):
    """The bytes of a file, whole and checked against their hash."""

    user = models.ForeignKey(User, models.CASCADE, related_name="contents", db_index=False)
    sha256 = models.CharField(max_length=64)
    size_bytes = models.PositiveBigIntegerField()
    stored_at = models.DateTimeField(default=timezone.now)
    is_damaged = models.BooleanField(default=False, help_text="It then counts as missing, so senders send it again.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "sha256"], name="content_once_for_each_user")]
        indexes = [models.Index(fields=["user", "size_bytes"], name="content_size_by_user")]

    def __str__(self) -> str:
        return self.sha256[:12]


class PartialContent(models.Model):
    """A large content whose chunks are still arriving. Its whole size counts in its user's quota already."""

    user = models.ForeignKey(User, models.CASCADE, related_name="partial_contents")
    task = models.ForeignKey(
        Task, models.CASCADE, null=True, blank=True, related_name="partial_contents", help_text="If its host sends it."
    )
    sha256 = models.CharField(max_length=64)
    size_bytes = models.PositiveBigIntegerField()
    received_bytes = models.PositiveBigIntegerField(default=0)
    renewed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.sha256[:12]


class Pack(models.Model):
    """A file in the storage, which has many small contents or one chunk of a large one. It never changes."""

    name = models.CharField(primary_key=True, max_length=100)
    user = models.ForeignKey(User, models.CASCADE, related_name="packs")
    size_bytes = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    is_retired = models.BooleanField(default=False, db_index=True, help_text="No content is in it any more.")
    last_lease_id = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="The last lease that may need it. It is set just after it is retired."
    )

    def __str__(self) -> str:
        return self.name


class Extent(models.Model):
    """Where a stretch of a content's bytes is."""

    content = models.ForeignKey(Content, models.CASCADE, null=True, blank=True, related_name="extents")
    partial = models.ForeignKey(PartialContent, models.CASCADE, null=True, blank=True, related_name="extents")
    position = models.PositiveBigIntegerField(help_text="Where it begins in the content.")
    pack = models.ForeignKey(Pack, models.PROTECT, related_name="extents")
    offset = models.PositiveBigIntegerField(help_text="Where it begins in the pack.")
    size_bytes = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return f"{self.pack_id} at {self.offset}"


class ReadLease(models.Model):
    """A download or a backup in progress. No pack that it may need is deleted."""

    user = models.ForeignKey(
        User, models.CASCADE, null=True, blank=True, related_name="+", help_text="A backup reads everyone's."
    )
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Lease {self.pk}"


class Mention(models.Model):
    """An index names a page, or a page names a file's content. That keeps the content for as long as the manifest."""

    manifest = models.ForeignKey(Content, models.CASCADE, related_name="mentions", db_index=False)
    content = models.ForeignKey(Content, models.PROTECT, related_name="mentioned_by")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["manifest", "content"], name="mention_once")]

    def __str__(self) -> str:
        return f"{self.manifest_id} names {self.content_id}"


class WholePage(models.Model):
    """A page of a manifest that has been checked, and whose contents are all in. It need not be read again."""

    content = models.OneToOneField(Content, models.CASCADE, primary_key=True, related_name="whole_page")
    entry_count = models.PositiveIntegerField()
    size_bytes = models.PositiveBigIntegerField(help_text="Of its files together.")
    first_path = models.TextField()
    last_path = models.TextField()

    def __str__(self) -> str:
        return f"{self.first_path} to {self.last_path}"
