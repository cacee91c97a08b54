"""Events, and the rows that the service keeps for its own working."""

from django.db import models
from django.utils import timezone

from reservations.models.accounts import User
from reservations.models.fields import MessageField
from reservations.models.hosts import Host
from reservations.models.tasks import Task


class Event(models.Model):
    """Something that happened to a task, a host or an account. The events that have an actor are the audit trail."""

    at = models.DateTimeField(default=timezone.now)
    task = models.ForeignKey(Task, models.CASCADE, null=True, blank=True, related_name="events")
    host = models.ForeignKey(Host, models.CASCADE, null=True, blank=True, related_name="events")
    actor = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    actor_name = models.CharField(max_length=150, blank=True, help_text="It outlasts a deleted account.")
    kind = models.CharField(max_length=40)
    message = MessageField()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return str(self.message)


class Pulse(models.Model):
    """When a part of the service was last at work, and since when it has been without a break."""

    name = models.CharField(primary_key=True, max_length=40)
    at = models.DateTimeField()
    since = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class Receipt(models.Model):
    """The reply to a POST that carried an Idempotency-Key."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=255)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    fingerprint = models.CharField(max_length=64)
    status = models.PositiveSmallIntegerField(null=True)
    sealed_body = models.TextField(blank=True, help_text="It may have a token.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "key"], name="receipt_key_unique")]

    def __str__(self) -> str:
        return self.key
