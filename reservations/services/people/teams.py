"""Teams and who is in them. Only admins make teams, since a team of one's own would be a way around a quota."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations import access
from reservations.messages import AuditMessage, TaskMessage
from reservations.models import Host, Team, User
from reservations.services.attempts import displacement
from reservations.services.base import events, locks, permissions, wakeups
from reservations.services.base.errors import Conflict, Forbidden


def authorise(actor: User, team: Team) -> None:
    """Refuse anyone who does not lead the team."""
    if not access.leads(actor, team):
        raise Forbidden("not_team_owner", f"Only an owner of the team {team} may do that.")


def add(actor: User, name: str) -> Team:
    permissions.require_admin(actor, "make a team")
    try:
        with transaction.atomic():
            events.audit(actor, "team_added", AuditMessage.TEAM_ADDED(team=name))
            return Team.objects.create(name=name)
    except IntegrityError:
        raise Conflict("name_taken", f"There is already a team named {name}.", field="name") from None


def delete(actor: User, team: Team) -> None:
    permissions.require_admin(actor, "delete a team")
    if team.tasks.exists():
        raise Conflict("team_in_use", "The accounts of use need a team that has had tasks. Remove its members instead.")
    with _changing_members(team):
        events.audit(actor, "team_deleted", AuditMessage.TEAM_DELETED(team=team.name))
        team.delete()


def set_member(actor: User, team: Team, user: User, *, is_owner: bool | None = None) -> None:
    """Add a user to a team, or change their role. Without `is_owner`, an existing member keeps their role."""
    authorise(actor, team)
    with _changing_members(team):
        role = {} if is_owner is None else {"is_owner": is_owner}
        membership, _ = team.memberships.update_or_create(user=user, defaults=role)
        code = AuditMessage.MADE_TEAM_OWNER if membership.is_owner else AuditMessage.MADE_TEAM_MEMBER
        events.audit(actor, "member_set", code(user=user.username, team=team.name))


def remove_member(actor: User, team: Team, user: User) -> None:
    """Remove a user from a team. Their running tasks go on, but their bookings leave hosts that they may not use."""
    authorise(actor, team)
    with _changing_members(team):
        deleted_count, _ = team.memberships.filter(user=user).delete()
        if not deleted_count:
            raise Conflict("not_member", f"{user} is not in the team {team}.")
        events.audit(actor, "member_removed", AuditMessage.MEMBER_REMOVED(user=user.username, team=team.name))


@contextmanager
def _changing_members(team: Team) -> Iterator[None]:
    """Lock all hosts while a team's members change, and then displace the bookings that are no longer allowed."""
    with locks.all_hosts() as locked_hosts:
        lent_to_team = Host.objects.filter(Q(team=team) | Q(borrowers=team), is_restricted=True, pk__in=locked_hosts)
        affected_host_ids = set(lent_to_team.values_list("pk", flat=True))
        yield
        for host_id in affected_host_ids:
            host = locked_hosts[host_id]
            host.refresh_from_db(fields=["team"])  # The team may just have been deleted.
            wakeups.host_changed(host, freed=True)
            cause = TaskMessage.HOST_NOT_LENT_TO_USER(host=host.name)
            displacement.displace_misfits(host, Reason.NOT_ALLOWED, cause, timezone.now())
