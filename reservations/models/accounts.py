"""Users, their teams, and the ways in which they get in."""

from functools import cached_property
from typing import TYPE_CHECKING

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils.crypto import salted_hmac

from reservations.models.base import Record

if TYPE_CHECKING:
    from reservations.models import Quota


class User(AbstractUser):
    is_owner = models.BooleanField("may lend hosts", default=False)
    muted_notices = models.JSONField(default=list, blank=True, help_text="The kinds that are not sent by e-mail.")
    right_size = models.BooleanField(default=False, help_text="Their tasks are trimmed unless they say otherwise.")
    access_version = models.PositiveIntegerField(
        default=0, editable=False, help_text="It rises when the account is closed or opened, which ends its sessions."
    )
    files_version = models.PositiveIntegerField(
        default=0, editable=False, help_text="It rises when they delete files, which empties their caches on hosts."
    )

    def get_session_auth_hash(self) -> str:
        password_hash = super().get_session_auth_hash()
        if not self.access_version:
            return password_hash
        return salted_hmac("gputide.session", f"{password_hash} {self.access_version}", algorithm="sha256").hexdigest()

    @property
    def cache_id(self) -> str:
        """The name under which hosts keep the contents of the user's files."""
        return f"{self.pk}-{self.files_version}"

    @property
    def may_lend(self) -> bool:
        return self.is_owner or self.is_superuser

    @property
    def is_lender(self) -> bool:
        """Whether the user manages any hosts: their own, or those of a team that they own."""
        return self.may_lend or bool(self.owned_team_ids)

    @cached_property
    def unread_notices(self) -> int:
        return self.notices.filter(is_read=False).count()

    @cached_property
    def own_teams(self) -> list["Team"]:
        return [membership.team for membership in self.memberships.select_related("team")]

    @cached_property
    def quota_rows(self) -> list["Quota"]:
        """The quotas of everyone, of this user and of this user's teams. They are read once for each request."""
        from reservations.models import Quota

        theirs = models.Q(for_everyone=True) | models.Q(user=self) | models.Q(team__in=self.own_teams)
        return list(Quota.objects.filter(theirs).order_by("pk"))

    @cached_property
    def owned_team_ids(self) -> frozenset[str]:
        return frozenset(self.memberships.filter(is_owner=True).values_list("team", flat=True))


class Team(Record):
    name = models.CharField(max_length=64, unique=True)
    members = models.ManyToManyField(User, through="Membership", related_name="teams")

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    team = models.ForeignKey(Team, models.CASCADE, related_name="memberships", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    is_owner = models.BooleanField(default=False, help_text="Chooses the team's members, and manages its hosts.")

    class Meta:
        ordering = ["pk"]  # By default, a user's tasks are charged to the team that they joined first.
        constraints = [models.UniqueConstraint(fields=["team", "user"], name="member_once")]

    def __str__(self) -> str:
        return f"{self.user} in {self.team}"


class Invitation(Record):
    """An invitation that is still open. It is deleted when it is accepted."""

    inviter = models.ForeignKey(User, models.CASCADE, related_name="+")
    email = models.EmailField()
    team = models.ForeignKey(Team, models.CASCADE, null=True, blank=True, related_name="+")
    may_lend = models.BooleanField(default=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.email


class ApiToken(Record):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name


class TerminalLogin(Record):
    """A terminal that waits for someone to let it in from a browser. Its id is the code that both show."""

    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, editable=False)
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="+")

    def __str__(self) -> str:
        return self.name

    @property
    def code(self) -> str:
        return f"{self.pk[:5]}-{self.pk[5:]}".upper()
