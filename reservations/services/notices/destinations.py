"""Where else a user's notices go."""

from django.db import transaction

from reservations.messages import AuditMessage
from reservations.models import Destination, Notice, User
from reservations.services.base import encryption, events
from reservations.services.base.errors import Conflict
from reservations.services.notices import outbox, webhooks

_MOST = 10


@transaction.atomic
def add(user: User, url: str, kinds: list[str] | None = None) -> Destination:
    name = webhooks.check(url)
    if user.destinations.count() >= _MOST:
        raise Conflict("too_many_destinations", f"You may have {_MOST} destinations. Remove one first.")
    destination = user.destinations.create(
        name=name, sealed_url=encryption.seal(url), kinds=kinds or Notice.Kind.values
    )
    events.audit(user, "destination_added", AuditMessage.DESTINATION_ADDED(destination=name))
    outbox.post(destination, "gputide is connected", f"The notices of {user} will come here.")
    return destination


@transaction.atomic
def remove(user: User, destination: Destination) -> None:
    events.audit(user, "destination_removed", AuditMessage.DESTINATION_REMOVED(destination=destination.name))
    destination.delete()
