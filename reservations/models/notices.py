"""Notices to people, and the ways in which they are delivered."""

from django.db import models
from django.utils import timezone

from reservations.models.accounts import User
from reservations.models.base import Record
from reservations.models.fields import MessageField
from reservations.models.hosts import Host
from reservations.models.tasks import Task


class Notice(models.Model):
    class Kind(models.TextChoices):
        STARTED = "started", "A task or a hold has started"
        FINISHED = "finished", "It has finished"
        FAILED = "failed", "It has ended in any other way"
        STOPPING = "stopping", "It is about to be stopped"
        MOVED = "moved", "It has lost its place"
        UNUSED = "unused", "It is not using its GPU"
        CONFLICT = "conflict", "Someone is on a GPU that is not theirs now"
        HOST = "host", "A host needs its owner"

    user = models.ForeignKey(User, models.CASCADE, related_name="notices")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    kind = models.CharField(max_length=20, choices=Kind)
    task = models.ForeignKey(Task, models.CASCADE, null=True, blank=True, related_name="+")
    host = models.ForeignKey(Host, models.CASCADE, null=True, blank=True, related_name="+")
    title = MessageField()
    body = MessageField()
    is_read = models.BooleanField(default=False)

    def __str__(self) -> str:
        return str(self.title)


class Destination(Record):
    """A webhook or a chat that gets a user's notices."""

    user = models.ForeignKey(User, models.CASCADE, related_name="destinations")
    name = models.CharField(max_length=300, help_text="As much of its address as is no secret.")
    sealed_url = models.TextField(editable=False)
    kinds = models.JSONField()
    problem = models.TextField(blank=True, help_text="Why the last try failed.")

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    """A message that has yet to be sent, by e-mail or to a destination. It is deleted once it has been."""

    created_at = models.DateTimeField(default=timezone.now)
    email = models.EmailField(blank=True)
    destination = models.ForeignKey(Destination, models.CASCADE, null=True, blank=True, related_name="+")
    subject = models.TextField()
    sealed_body = models.TextField(editable=False, help_text="It may have a link that signs someone in.")
    due_at = models.DateTimeField(default=timezone.now, db_index=True)
    tries = models.PositiveIntegerField(default=0)
    problem = models.TextField(blank=True)

    class Meta:
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return self.subject


class Feed(Record):
    """A calendar that whoever has its address may read."""

    class Subject(models.TextChoices):
        TASKS = "tasks"
        HOSTS = "hosts"

    user = models.ForeignKey(User, models.CASCADE, related_name="feeds", db_index=False)
    subject = models.CharField(max_length=20, choices=Subject)
    digest = models.CharField(max_length=64, unique=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "subject"], name="one_feed_for_a_subject")]

    def __str__(self) -> str:
        return f"The {self.subject} of {self.user}"
