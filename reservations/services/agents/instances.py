"""Letting only one agent serve a host, even if its state folder has been copied with its secret.

Each agent sends an instance, which stands for its state folder and the present boot of its machine. So an agent that
restarts keeps its instance, and a copy has another. Older agents send none, and are always let in.
"""

from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from gputide.core.protocol import DUPLICATE_AGENT
from gputide.core.units import DAY
from reservations.messages import HostMessage
from reservations.models import Host
from reservations.services.base import locks
from reservations.services.base.errors import Unavailable
from reservations.services.notices import notifying


def admit(unlocked_host: Host, instance: str, hostname: str) -> None:
    """Let the agent that has sent a heartbeat serve the host, unless another one does and is still online."""
    if instance in ("", unlocked_host.agent_instance):
        return
    with locks.host(unlocked_host.pk) as host:
        if not host.agent_instance or not host.online:
            host.agent_instance = instance
            host.save()
    if host.agent_instance != instance and _are_both_alive(host, instance):
        _tell_owners_once(host, instance, hostname)
        raise Unavailable(
            DUPLICATE_AGENT,
            f"Another agent is serving {host.name}. If this machine is a copy of that one, delete the agent's state "
            "folder here, and add this machine as a host of its own.",
        )
    require_admitted(host, instance)


def require_admitted(host: Host, instance: str) -> None:
    """Refuse an agent other than the one that serves the host. It keeps trying, since that one may have stopped."""
    if instance and host.agent_instance and instance != host.agent_instance:
        raise Unavailable(
            "host_still_served",
            f"Another agent served {host.name} a moment ago. After a reboot, that passes within a minute.",
        )


def _are_both_alive(host: Host, instance: str) -> bool:
    """A host that has rebooted has a new instance too. It is a copy only if the first agent goes on reporting."""
    first_refused_at = cache.get_or_set(
        f"refused-agent.{host.pk}.{host.agent_instance}.{instance}", timezone.now(), DAY
    )
    return bool(host.seen_at and first_refused_at and host.seen_at > first_refused_at)


def _tell_owners_once(host: Host, instance: str, hostname: str) -> None:
    if cache.add(f"reported-agent.{host.pk}.{instance}", True, DAY):
        with transaction.atomic():
            notifying.alert_owners(host, "problem", HostMessage.SECOND_AGENT(hostname=hostname))
