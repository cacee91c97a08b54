"""Inviting new people. Admins may invite anyone, and a team's owners may invite people to their team."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from reservations.messages import AuditMessage, Message
from reservations.models import Delivery, Invitation, Team, User
from reservations.services.base import encryption, events, permissions, text_search, user_lookup
from reservations.services.base.errors import Conflict
from reservations.services.notices import outbox
from reservations.services.people import accounts, teams
from reservations.services.people.tokens import digest, find_secrets, new_secret

_LIFETIME = timedelta(days=7)
_KEY_PREFIX = "invite"


@transaction.atomic
def invite(actor: User, email: str, team: Team | None = None, may_lend: bool = False) -> tuple[Invitation, str]:
    """Make and mail an invitation. Return it together with the path of its link, which is not stored."""
    if may_lend:
        permissions.require_admin(actor, "let someone lend hosts")
    elif team is None:
        permissions.require_admin(actor, "invite someone to no team")
    else:
        teams.authorise(actor, team)
    key = new_secret(_KEY_PREFIX)
    invitation = Invitation.objects.create(
        inviter=actor,
        email=email,
        team=team,
        may_lend=may_lend,
        digest=digest(key),
        expires_at=timezone.now() + _LIFETIME,
    )
    events.audit(actor, "invited", _invited_message(email, team, may_lend))
    path = reverse("invitation", args=[key])
    to_team = f" to the team {team}" if team else ""
    outbox.mail(
        email,
        f"{actor} invites you to gputide",
        f"{actor} invites you{to_team}, to book GPUs at {settings.PUBLIC_URL}.\n\n"
        f"This link works once, within {_LIFETIME.days} days:\n{settings.PUBLIC_URL}{path}",
    )
    return invitation, path


@transaction.atomic
def withdraw(actor: User, invitation: Invitation) -> None:
    """Delete an invitation, and its mail too if that has not been sent yet."""
    events.audit(actor, "invitation_withdrawn", AuditMessage.INVITATION_WITHDRAWN(email=invitation.email))
    for unsent in Delivery.objects.filter(email=invitation.email):
        if _carries_key(unsent, invitation):
            unsent.delete()
    invitation.delete()


def withdraw_all_of(actor: User, user: User) -> None:
    """Withdraw the invitations that a user has sent, and those to their address."""
    for invitation in Invitation.objects.filter(Q(inviter=user) | text_search.equal_to("email", user.email)):
        withdraw(actor, invitation)


def by_key(key: str) -> Invitation | None:
    return _valid_invitations().filter(digest=digest(key)).first()


def for_newcomer(followed_id: str, verified_email: str) -> Invitation | None:
    """Return the invitation whose link someone has followed, or else one that was sent to their verified address."""
    if followed := _valid_invitations().filter(pk=followed_id).first():
        return followed
    return _valid_invitations().filter(text_search.equal_to("email", verified_email)).first()


@transaction.atomic
def accept_as_new(invitation: Invitation, name: str, password: str | None, email: str = "") -> User:
    """Make an account, and accept the invitation with it."""
    email = email or invitation.email
    if user_lookup.with_address(email).filter(is_active=True).exists():
        raise Conflict(
            "address_taken", "An account here has your address already. Sign in with that, and open the link."
        )
    for address in (email, invitation.email):
        accounts.check_that_address_is_no_leavers(address)
    user = accounts.add_user(name, password=password, email=email, actor=invitation.inviter)
    accept(invitation, user)
    return user


@transaction.atomic
def accept(invitation: Invitation, user: User) -> None:
    """Give a user what an invitation offers. This acts as the inviter, so it fails if they have lost that right."""
    deleted_count, _ = _valid_invitations().filter(pk=invitation.pk).delete()
    if not deleted_count:
        raise Conflict("invitation_used", "This invitation has just been used, or withdrawn.")
    inviter = invitation.inviter
    team = invitation.team
    if invitation.may_lend:
        accounts.update(inviter, user, is_owner=True)
    if team and not team.memberships.filter(user=user).exists():
        teams.set_member(inviter, team, user)
    events.audit(user, "invitation_accepted", AuditMessage.INVITATION_ACCEPTED(email=invitation.email))


def _valid_invitations() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires_at__gt=timezone.now(), inviter__is_active=True)


def _carries_key(delivery: Delivery, invitation: Invitation) -> bool:
    try:
        body = encryption.unseal(delivery.sealed_body)
    except encryption.Unreadable:
        return False
    return any(digest(key) == invitation.digest for key in find_secrets(_KEY_PREFIX, body))


def _invited_message(email: str, team: Team | None, may_lend: bool) -> Message:
    if team:
        code = AuditMessage.INVITED_TO_TEAM_TO_LEND if may_lend else AuditMessage.INVITED_TO_TEAM
        return code(email=email, team=team.name)
    code = AuditMessage.INVITED_TO_LEND if may_lend else AuditMessage.INVITED
    return code(email=email)
