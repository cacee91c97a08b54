"""Limits on what users and teams may use."""

from django.db import models

from reservations.models.accounts import Team, User


class Quota(models.Model):
    """The limits of one user, of a whole team, or of each user who has no quota of their own. Null is no limit."""

    LIMITS = ("weekly_gpu_seconds", "gpus", "longest_seconds", "advance_gpu_seconds", "storage_bytes")

    user = models.OneToOneField(User, models.CASCADE, null=True, blank=True, related_name="+")
    team = models.OneToOneField(Team, models.CASCADE, null=True, blank=True, related_name="+")
    for_everyone = models.BooleanField(default=False)

    weekly_gpu_seconds = models.PositiveBigIntegerField(null=True, blank=True)
    gpus = models.PositiveIntegerField(null=True, blank=True, help_text="At once.")
    idle_gpus_exempt = models.BooleanField(default=False, help_text="A task that starts now may go past `gpus`.")
    longest_seconds = models.PositiveIntegerField(null=True, blank=True)
    advance_gpu_seconds = models.PositiveBigIntegerField(null=True, blank=True, help_text="Booked and not yet due.")
    storage_bytes = models.PositiveBigIntegerField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["for_everyone"], condition=models.Q(for_everyone=True), name="one_quota_for_everyone"
            )
        ]

    def __str__(self) -> str:
        return f"the team {self.team}" if self.team else str(self.user or "everyone")
