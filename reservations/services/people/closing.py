"""What follows when an account is closed, or opened again."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage, TaskMessage
from reservations.models import Host, Reservation, TerminalLogin, User
from reservations.services.attempts import displacement
from reservations.services.base import events, locks, wakeups
from reservations.services.people import accounts, invitations
from reservations.services.tasks import cancelling


def update_account(actor: User, user: User, **changes: Any) -> None:
    """Change an account, with all that follows if that closes or opens it."""
    was_active = user.is_active
    accounts.update(actor, user, **changes)
    if user.is_active != was_active:
        follow_account(actor, user)
    elif not user.is_active:
        _remove_access_and_tasks(actor, user)  # An earlier closing may have been interrupted.


def follow_account(actor: User, user: User) -> None:
    """Act on an account that has just been closed or opened.

    A closed account loses its tokens, calendar feeds, destinations, invitations and tasks, and none of these comes back
    if it is opened again. Its files stay for their usual time. Its hosts are lent only while it is open.
    """
    _follow_on_hosts(actor, user)
    if not user.is_active:
        _remove_access_and_tasks(actor, user)


def hosts_of(user: User) -> QuerySet[Host]:
    """Return the hosts that are withdrawn while the user's account is closed."""
    return user.hosts.filter(removed_at=None).order_by("name")


def clear_withdrawn_hosts() -> None:
    """Move any booking that is still on a withdrawn host, after an interrupted closing or an upgrade."""
    planned = Reservation.objects.filter(stage=Reservation.Stage.PLANNED)
    withdrawn_hosts = Host.objects.filter(owner__is_active=False, removed_at=None)
    for host in withdrawn_hosts.filter(Exists(planned.filter(host=OuterRef("pk")))):
        with locks.host(host.pk) as locked_host:
            _apply_to_bookings(locked_host)


def _remove_access_and_tasks(actor: User, user: User) -> None:
    user.tokens.all().delete()
    user.feeds.all().delete()
    user.destinations.all().delete()
    TerminalLogin.objects.filter(user=user).delete()
    invitations.withdraw_all_of(actor, user)
    cancelling.cancel_all(actor, user.tasks.filter(parent=None))


def _follow_on_hosts(actor: User, owner: User) -> None:
    with locks.hosts(hosts_of(owner).values_list("pk", flat=True)) as locked_hosts:
        for host in locked_hosts.values():
            if owner.is_active:
                events.record(host, "owner_back", HostMessage.OWNER_BACK(owner=owner.username), actor)
            else:
                host.join_digest = ""  # With a leftover token, the leaver could make a machine of theirs this host.
                events.record(host, "withdrawn", HostMessage.OWNER_LEFT(owner=owner.username), actor)
            _apply_to_bookings(host)


def _apply_to_bookings(locked_host: Host) -> None:
    wakeups.host_changed(locked_host, freed=True)
    cause = TaskMessage.HOST_NOT_LENT_TO_USER(host=locked_host.name)
    displacement.displace_misfits(locked_host, Reason.NOT_ALLOWED, cause, timezone.now())
