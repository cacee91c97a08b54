"""Adding, changing and removing hosts, and letting their agents join."""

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
from reservations.services.attempts import displacement, holds
from reservations.services.base import events, locks, wakeups
from reservations.services.base.change_words import describe_changes
from reservations.services.base.errors import Conflict, Forbidden, Invalid
from reservations.services.people import teams
from reservations.services.people.tokens import digest, new_secret

BAD_JOIN_TOKEN = "That join token is unknown, or has been used. The host's page makes a new one."


def authorise(actor: User, host: Host) -> None:
    """Refuse anyone who does not manage the host."""
    if not access.manages(actor, host):
        raise Forbidden("not_owner", f"Only an owner of {host.name} may do that.")


def check_gpus(host: Host, uuids: list[str] | None) -> None:
    """Refuse the UUID of a GPU that the host does not have."""
    known_uuids = set(host.gpus.values_list("uuid", flat=True))
    for uuid in uuids or []:
        if uuid not in known_uuids:
            raise Invalid("gpu_uuids", f"{host.name} has no GPU {uuid}.")


def add(actor: User, **settings: Any) -> tuple[Host, str]:
    """Add a host, and return it together with the token with which its agent joins."""
    if not actor.may_lend:
        raise Forbidden("not_owner", "Your account may not lend hosts. Ask an admin to allow it.")
    token = new_secret("join")
    host = Host(owner=actor, join_digest=digest(token))
    with transaction.atomic():
        _save_settings(actor, host, settings)
        events.record(host, "added", HostMessage.HOST_ADDED(), actor)
    return host, token


def renew_join_token(actor: User, unlocked_host: Host) -> str:
    """Return a new join token, for a lost one or a reinstalled host. The old agent is shut out when a new one joins."""
    authorise(actor, unlocked_host)
    token = new_secret("join")
    with locks.host(unlocked_host.pk) as host:
        host.join_digest = digest(token)
        host.save()
        events.record(host, "join_token", HostMessage.JOIN_TOKEN_MADE(), actor)
    return token


def ask_for_self_test(actor: User, unlocked_host: Host) -> None:
    """Have the host's agent run its self-test when it next reports. The test tries CUDA on the GPUs that are idle."""
    authorise(actor, unlocked_host)
    with locks.host(unlocked_host.pk) as host:
        host.awaited_self_test = host.version
        wakeups.host_changed(host)


def join(request: Join) -> Host:
    """Use up a join token, and accept the agent's own secret from now on. Asking again is harmless."""
    agent_digest = digest(request.secret)
    join_digest = digest(request.join_token)
    present_hosts = Host.objects.filter(removed_at=None)
    if already_joined := present_hosts.filter(agent_digest=agent_digest).first():
        return already_joined
    host_ids = present_hosts.filter(join_digest=join_digest).values_list("pk", flat=True)
    with locks.hosts(host_ids) as locked_hosts:
        for host in locked_hosts.values():
            # Another agent may have used the token while this one waited for the lock.
            if host.join_digest == join_digest:
                # An agent may keep its secret when it joins again after its host was removed.
                Host.objects.filter(agent_digest=agent_digest).update(agent_digest="")
                host.join_digest = ""
                host.agent_instance = ""
                host.agent_digest = agent_digest
                wakeups.host_changed(host)
                events.record(host, "joined", HostMessage.AGENT_JOINED())
                return host
    raise Forbidden("bad_join_token", BAD_JOIN_TOKEN)


def is_join_token(token: str) -> bool:
    return Host.objects.filter(join_digest=digest(token), removed_at=None).exists()


def find_by_agent_secret(secret: str) -> Host | None:
    """Return the host whose agent has this secret. A removed host counts only while results are awaited from it."""
    # Every request of every agent runs this query, and the ORM would take as long to build it as it takes to run.
    for host in Host.objects.raw("SELECT * FROM reservations_host WHERE agent_digest = %s", [digest(secret)]):
        if host.removed_at is None or tasks_with_results_on(host):
            return host
    return None


def update(actor: User, unlocked_host: Host, *, dry_run: bool = False, **changes: Any) -> tuple[Host, list[Task]]:
    """Change a host's name, owner, offer or borrowers. Return the host, and the tasks that lose their places."""
    authorise(actor, unlocked_host)
    with displacement.lock_host_for_change(unlocked_host.pk, dry_run=dry_run) as host:
        _save_settings(actor, host, changes)
        _check_offer(host, "cpus", offered=changes.get("offered_cpus"), total=host.total_cpus)
        _check_offer(host, "memory_mib", offered=changes.get("offered_memory_mib"), total=host.total_memory_mib)
        wakeups.host_changed(host, freed=True)
        events.record(host, "changed", HostMessage.SETTINGS_CHANGED(changes=describe_changes(changes)), actor)
        cause = TaskMessage.OWNER_CHANGED_OFFER(host=host.name)
        displaced_tasks = displacement.displace_misfits(host, Reason.OFFER_REDUCED, cause, timezone.now())
        return host, displaced_tasks


def tasks_with_results_on(host: Host) -> list[Task]:
    """Return the tasks that have started on a host, and whose log and files have not all come back."""
    begun = locks.open_reservations().filter(host=host).exclude(stage=Reservation.Stage.PLANNED)
    return [reservation.task for reservation in begun.select_related("task__user").order_by("starts_at")]


def remove(actor: User, unlocked_host: Host) -> list[Task]:
    """Take a host out of service, and return the tasks that lose their places. Its row stays, for its past tasks.

    Attempts on an offline host stay open for up to a day, so that their results can still come in.
    """
    authorise(actor, unlocked_host)
    with locks.host(unlocked_host.pk) as host:
        if host.online and tasks_with_results_on(host):
            raise Conflict("host_in_use", f"Tasks are running on {host.name}. Take it back first, with a reclaim.")

        metering.record_lent_time(host, timezone.now())
        host.removed_at = timezone.now()
        host.online = False
        host.windows.all().delete()
        wakeups.host_changed(host)
        events.record(host, "removed", HostMessage.HOST_REMOVED(), actor)
        return displacement.enforce_windows(host, host.removed_at)


def _check_offer(host: Host, field: str, *, offered: int | None, total: int | None) -> None:
    if offered and total and offered > total:
        raise Invalid(field, f"{host.name} has only {total:,}.")


def _check_new_owner(user: User, host: Host) -> None:
    if user == host.owner:
        raise Invalid("owner", f"{host.name} belongs to {user} already.")
    if not user.is_active:
        raise Invalid("owner", f"The account of {user} is closed.")
    if not user.may_lend:
        raise Invalid("owner", f"{user} may not lend hosts. An admin can allow that.")


def _save_settings(actor: User, host: Host, settings: Mapping[str, Any]) -> None:
    """Apply settings to a new or existing host. `borrowers` and `accounts` are relations, so they follow the save."""
    team = settings.get("team")
    if team and team != host.team:
        teams.authorise(actor, team)
    new_owner = settings.get("owner")
    if new_owner:
        _check_new_owner(new_owner, host)
        host.join_digest = ""  # The earlier owner may have kept the token.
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
