"""Teams and who is in them. Only admins make teams, since a team of one's own would be a way around a quota."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

import scheduler
from reservations import access
from reservations.models import Host, Task, Team, User
from reservations.services import accounts, capacity, events, locks, snapshots, terms, wakeups
from reservations.services.errors import Conflict, Forbidden, Invalid


def authorise(actor: User, team: Team) -> None:
    if not access.leads(actor, team):
        raise Forbidden("not_team_owner", f"Only an owner of the team {team} may do that.")


def add(actor: User, name: str) -> Team:
    accounts.require_admin(actor, "make a team")
    try:
        with transaction.atomic():
            events.audit(actor, "team_added", f"Added the team {name}.")
            return Team.objects.create(name=name)
    except IntegrityError:
        raise Conflict("name_taken", f"There is already a team named {name}.", field="name") from None


def delete(actor: User, team: Team) -> None:
    accounts.require_admin(actor, "delete a team")
    if team.tasks.exists():
        raise Conflict("team_in_use", "The accounts of use need a team that has had tasks. Remove its members instead.")
    with _changing(team):
        events.audit(actor, "team_deleted", f"Deleted the team {team}.")
        team.delete()


def set_member(actor: User, team: Team, user: User, *, is_owner: bool | None = None) -> None:
    """Without `is_owner`, someone who is in it already keeps their role."""
    authorise(actor, team)
    with _changing(team):
        member, _ = team.memberships.update_or_create(
            user=user, defaults={} if is_owner is None else {"is_owner": is_owner}
        )
        role = "an owner" if member.is_owner else "a member"
        events.audit(actor, "member_set", f"Made {user} {role} of the team {team}.")


def remove_member(actor: User, team: Team, user: User) -> None:
    """Their running tasks go on, and their bookings on hosts that they may no longer use move."""
    authorise(actor, team)
    with _changing(team):
        if not team.memberships.filter(user=user).delete()[0]:
            raise Conflict("not_member", f"{user} is not in the team {team}.")
        events.audit(actor, "member_removed", f"Removed {user} from the team {team}.")


def check_member(user: User, team: Team) -> None:
    if team not in user.own_teams:
        raise Invalid("team", f"You are not in the team {team}.")


def charge(draft: Task) -> None:
    """By default, to its user's first team for which there is a host that could run it."""
    if draft.team:
        check_member(draft.user, draft.team)
        return
    own, now = draft.user.own_teams, timezone.now()
    for team in own if len(own) > 1 else ():
        draft.team = team
        if scheduler.never_fits(terms.request(draft, {}, now), snapshots.offered(now)) is None:
            return
    draft.team = next(iter(own), None)


@contextmanager
def _changing(team: Team) -> Iterator[None]:
    with locks.all_hosts() as hosts:
        lent = Host.objects.filter(Q(team=team) | Q(borrowers=team), is_restricted=True, pk__in=hosts)
        affected = [hosts[pk] for pk in set(lent.values_list("pk", flat=True))]
        yield
        for host in affected:
            host.refresh_from_db(fields=["team"])
            wakeups.host_changed(host, freed=True)
            capacity.displace_misfits(host, "not_allowed", f"{host.name} is no longer lent to you.", timezone.now())
