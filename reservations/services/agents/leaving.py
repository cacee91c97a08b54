"""An agent's last message, when it cannot go on and its attempts are gone."""

from reservations.messages import Message
from reservations.models import Reservation
from reservations.services.attempts import finishing
from reservations.services.base import locks, wakeups
from reservations.services.notices import notifying


def leave(host_id: str, cause: str) -> None:
    """Mark the host as offline, tell its owners why, and book its running tasks again without waiting for it."""
    with locks.host(host_id) as host:
        if host.problem != cause:
            notifying.alert_owners(host, "problem", Message.from_text(cause))
        host.problem = cause
        host.online = False
        wakeups.host_changed(host)
        for reservation in locks.reservations(host, stage__in=[Reservation.Stage.GRANTED, Reservation.Stage.ENDED]):
            finishing.give_up(reservation)
