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
    with _changing(team):
        events.audit(actor, "team_deleted", AuditMessage.TEAM_DELETED(team=team.name))
        team.delete()


def set_member(actor: User, team: Team, user: User, *, is_owner: bool | None = None) -> None:
    """Without `is_owner`, someone who is in it already keeps their role."""
    authorise(actor, team)
    with _changing(team):
        member, _ = team.memberships.update_or_create(
            user=user, defaults={} if is_owner is None else {"is_owner": is_owner}
        )
        code = AuditMessage.MADE_TEAM_OWNER if member.is_owner else AuditMessage.MADE_TEAM_MEMBER
        events.audit(actor, "member_set", code(user=user.username, team=team.name))


def remove_member(actor: User, team: Team, user: User) -> None:
    """Their running tasks go on, and their bookings on hosts that they may no longer use move."""
    authorise(actor, team)
    with _changing(team):
        if not team.memberships.filter(user=user).delete()[0]:
            raise Conflict("not_member", f"{user} is not in the team {team}.")
        events.audit(actor, "member_removed", AuditMessage.MEMBER_REMOVED(user=user.username, team=team.name))


@contextmanager
def _changing(team: Team) -> Iterator[None]:
    with locks.all_hosts() as hosts:
        lent = Host.objects.filter(Q(team=team) | Q(borrowers=team), is_restricted=True, pk__in=hosts)
        affected = [hosts[pk] for pk in set(lent.values_list("pk", flat=True))]
        yield
        for host in affected:
            host.refresh_from_db(fields=["team"])
            wakeups.host_changed(host, freed=True)
            displacement.displace_misfits(
                host, Reason.NOT_ALLOWED, TaskMessage.HOST_NOT_LENT_TO_USER(host=host.name), timezone.now()
            )
