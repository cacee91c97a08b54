"""Adding and removing the webhooks and chats to which a user's notices go, besides e-mail."""

from django.db import transaction

from reservations.messages import AuditMessage
from reservations.models import Destination, Notice, User
from reservations.services.base import encryption, events
from reservations.services.base.errors import Conflict
from reservations.services.notices import outbox, webhooks

_MAX_DESTINATIONS = 10


@transaction.atomic
def add(user: User, url: str, kinds: list[str] | None = None) -> Destination:
    """Add a destination for these kinds of notice, or for all kinds, and send it a first message."""
    name = webhooks.check_url(url)
    if user.destinations.count() >= _MAX_DESTINATIONS:
        raise Conflict("too_many_destinations", f"You may have {_MAX_DESTINATIONS} destinations. Remove one first.")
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
