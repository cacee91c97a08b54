"""Adding, changing and removing hosts."""

from collections.abc import Mapping
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from gputide.core.protocol import Join
from gputide.core.reason_codes import Reason
from reservations import access
from reservations.messages import HostMessage, TaskMessage
from reservations.models import Host, Reservation, Task, User
from reservations.services.accounting import metering
from reservations.services.attempts import displacement, finishing, holds
from reservations.services.base import events, locks, wakeups
from reservations.services.base.errors import Conflict, Forbidden, Invalid
from reservations.services.people import teams
from reservations.services.people.tokens import digest, new_secret

BAD_JOIN_TOKEN = "That join token is unknown, or has been used. The host's page makes a new one."


def authorise(actor: User, host: Host) -> None:
    if not access.manages(actor, host):
        raise Forbidden("not_owner", f"Only an owner of {host.name} may do that.")


def check_gpus(host: Host, uuids: list[str] | None) -> None:
    known = set(host.gpus.values_list("uuid", flat=True))
    if unknown := [uuid for uuid in uuids or () if uuid not in known]:
        raise Invalid("gpu_uuids", f"{host.name} has no GPU {unknown[0]}.")


def add(actor: User, **settings: Any) -> tuple[Host, str]:
    """Return the host and the token with which its agent joins."""
    if not actor.may_lend:
        raise Forbidden("not_owner", "Your account may not lend hosts. Ask an admin to allow it.")
    token = new_secret("join")
    with transaction.atomic():
        host = _configure(actor, Host(owner=actor, join_digest=digest(token)), settings)
        events.record(host, "added", HostMessage.HOST_ADDED(), actor)
    return host, token


def renew_join_token(actor: User, seen: Host) -> str:
    """For a lost token or a reinstalled host. The old agent is shut out when the new one joins."""
    authorise(actor, seen)
    token = new_secret("join")
    with locks.host(seen.pk) as host:
        host.join_digest = digest(token)
        host.save()
        events.record(host, "join_token", HostMessage.JOIN_TOKEN_MADE(), actor)
    return token


def ask_for_self_test(actor: User, seen: Host) -> None:
    """Its agent runs it once it next reports. It tests CUDA on the cards that are idle."""
    authorise(actor, seen)
    with locks.host(seen.pk) as host:
        host.awaited_self_test = host.version
        wakeups.host_changed(host)


def join(request: Join) -> Host:
    present = Host.objects.filter(removed_at=None)
    if joined := present.filter(agent_digest=digest(request.secret)).first():
        return joined
    with locks.hosts(present.filter(join_digest=digest(request.join_token)).values_list("pk", flat=True)) as locked:
        for host in locked.values():
            if host.join_digest == digest(request.join_token):
                host.join_digest, host.agent_digest = "", digest(request.secret)
                wakeups.host_changed(host)
                events.record(host, "joined", HostMessage.AGENT_JOINED())
                return host
    raise Forbidden("bad_join_token", BAD_JOIN_TOKEN)


def is_join_token(token: str) -> bool:
    return Host.objects.filter(join_digest=digest(token), removed_at=None).exists()


def host_of(secret: str) -> Host | None:
    return Host.objects.filter(agent_digest=digest(secret), removed_at=None).first()


def update(actor: User, seen: Host, *, dry_run: bool = False, **changes: Any) -> tuple[Host, list[Task]]:
    """Change the name, the offer or who may book it. Return the tasks that lose their places."""
    authorise(actor, seen)
    with displacement.changing(seen.pk, dry_run=dry_run) as host:
        _configure(actor, host, changes)
        for field, offered, total in (
            ("cpus", changes.get("offered_cpus"), host.total_cpus),
            ("memory_mib", changes.get("offered_memory_mib"), host.total_memory_mib),
        ):
            if offered and total and offered > total:
                raise Invalid(field, f"{host.name} has only {total:,}.")
        wakeups.host_changed(host, freed=True)
        events.record(host, "changed", HostMessage.SETTINGS_CHANGED(changes=events.listed(changes)), actor)
        cause = TaskMessage.OWNER_CHANGED_OFFER(host=host.name)
        return host, displacement.displace_misfits(host, Reason.OFFER_REDUCED, cause, timezone.now())


def remove(actor: User, seen: Host) -> list[Task]:
    """The row stays, since past tasks ran on it."""
    authorise(actor, seen)
    with locks.host(seen.pk) as host:
        started = locks.reservations(host, stage__in=[Reservation.Stage.GRANTED, Reservation.Stage.ENDED])
        if started and host.online:
            raise Conflict("host_in_use", f"Tasks are running on {host.name}. Reclaim it first.")
        for reservation in started:
            finishing.give_up(reservation)
        metering.tally(host, timezone.now())
        host.removed_at, host.online = timezone.now(), False
        host.windows.all().delete()
        wakeups.host_changed(host)
        events.record(host, "removed", HostMessage.HOST_REMOVED(), actor)
        return displacement.enforce_windows(host, host.removed_at)


def _configure(actor: User, host: Host, settings: Mapping[str, Any]) -> Host:
    if (team := settings.get("team")) and team != host.team:
        teams.authorise(actor, team)
    for name, value in settings.items():
        if name == "borrowers":
            host.is_restricted = value is not None
        elif name != "accounts":
            setattr(host, name, value)
    try:
        with transaction.atomic():
            host.save()
    except IntegrityError:
        raise Conflict("name_taken", f"There is already a host named {host.name}.", field="name") from None
    if "borrowers" in settings:
        host.borrowers.set(settings["borrowers"] or [])
    holds.map_accounts(host, settings.get("accounts", {}))
    return host
