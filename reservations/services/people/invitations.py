"""The way in for new people. Admins invite anyone, and a team's owners invite to their team."""

from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from reservations.messages import AuditMessage, Message
from reservations.models import Delivery, Invitation, Team, User
from reservations.services.base import encryption, events, permissions
from reservations.services.base.errors import Conflict
from reservations.services.notices import outbox
from reservations.services.people import accounts, teams
from reservations.services.people.tokens import digest, new_secret

_LASTS = timedelta(days=7)


@transaction.atomic
def invite(actor: User, email: str, team: Team | None = None, may_lend: bool = False) -> tuple[Invitation, str]:
    """Return it with the path of its link, which is not stored."""
    if may_lend or team is None:
        permissions.require_admin(actor, "let someone lend hosts" if may_lend else "invite someone to no team")
    else:
        teams.authorise(actor, team)
    key = new_secret("invite")
    invitation = Invitation.objects.create(
        inviter=actor, email=email, team=team, may_lend=may_lend, digest=digest(key), expires_at=timezone.now() + _LASTS
    )
    path, to_team = reverse("invitation", args=[key]), f" to the team {team}" if team else ""
    events.audit(actor, "invited", _invited_message(email, team, may_lend))
    outbox.mail(
        email,
        f"{actor} invites you to gputide",
        f"{actor} invites you{to_team}, to book GPUs at {settings.PUBLIC_URL}.\n\n"
        f"This link works once, within {_LASTS.days} days:\n{settings.PUBLIC_URL}{path}",
    )
    return invitation, path


@transaction.atomic
def withdraw(actor: User, invitation: Invitation) -> None:
    events.audit(actor, "invitation_withdrawn", AuditMessage.INVITATION_WITHDRAWN(email=invitation.email))
    for unsent in Delivery.objects.filter(email=invitation.email):
        with suppress(encryption.Unreadable):
            if digest(encryption.unseal(unsent.sealed_body).rstrip("/").rpartition("/")[2]) == invitation.digest:
                unsent.delete()
    invitation.delete()


def by_key(key: str) -> Invitation | None:
    return _open().filter(digest=digest(key)).first()


def for_newcomer(followed_id: str, verified_email: str) -> Invitation | None:
    """The one whose link they have followed, or else one that was sent to an address that is known to be theirs."""
    return _open().filter(pk=followed_id).first() or _open().filter(email__iexact=verified_email).first()


@transaction.atomic
def accept_as_new(invitation: Invitation, name: str, password: str | None, email: str = "") -> User:
    if User.objects.filter(email__iexact=email or invitation.email, is_active=True).exists():
        raise Conflict(
            "address_taken", "An account here has your address already. Sign in with that, and open the link."
        )
    user = accounts.add_user(name, password=password, email=email or invitation.email, actor=invitation.inviter)
    accept(invitation, user)
    return user


@transaction.atomic
def accept(invitation: Invitation, user: User) -> None:
    """It is the inviter who grants what it offers, so one whose inviter has lost that right is refused."""
    if not _open().filter(pk=invitation.pk).delete()[0]:
        raise Conflict("invitation_used", "This invitation has just been used, or withdrawn.")
    inviter, team = invitation.inviter, invitation.team
    if invitation.may_lend:
        accounts.update(inviter, user, is_owner=True)
    if team and not team.memberships.filter(user=user).exists():
        teams.set_member(inviter, team, user)
    events.audit(user, "invitation_accepted", AuditMessage.INVITATION_ACCEPTED(email=invitation.email))


def _open() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires_at__gt=timezone.now(), inviter__is_active=True)


def _invited_message(email: str, team: Team | None, may_lend: bool) -> Message:
    if team:
        code = AuditMessage.INVITED_TO_TEAM_TO_LEND if may_lend else AuditMessage.INVITED_TO_TEAM
        return code(email=email, team=team.name)
    code = AuditMessage.INVITED_TO_LEND if may_lend else AuditMessage.INVITED
    return code(email=email)
