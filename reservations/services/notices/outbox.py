"""Queueing and sending outgoing messages. Each is a row until it is sent, so an outage only delays it."""

import logging
import smtplib
from datetime import timedelta

from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.db.models import F, QuerySet
from django.utils import timezone

from reservations.models import Delivery, Destination
from reservations.services.base import encryption, wakeups
from reservations.services.base.errors import Refused
from reservations.services.notices import webhooks

logger = logging.getLogger(__name__)

KEEP_TRYING = timedelta(days=30)
_FIRST_RETRY_PAUSE = timedelta(seconds=5)
_MAX_RETRY_PAUSE = timedelta(minutes=15)
_MAX_PAUSE_DOUBLINGS = 10
# Other workers leave a message alone for this long once one has begun to send it.
_TIME_TO_SEND = timedelta(minutes=2)
# These errors are the fault of one message. Any other means that the receiving end is down.
_ERRORS_OF_ONE_MESSAGE = (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError, ValueError, Refused)


def mail(email: str, subject: str, body: str) -> None:
    """Queue an e-mail, unless there is no address or the server sends no mail."""
    if email and settings.MAIL_SERVER:
        _enqueue(Delivery(email=email), subject, body)


def post(destination: Destination, subject: str, body: str) -> None:
    """Queue a message to a webhook or a chat."""
    _enqueue(Delivery(destination=destination), subject, body)


def _enqueue(delivery: Delivery, subject: str, body: str) -> None:
    delivery.subject = " ".join(subject.split())  # A subject must be a single line.
    delivery.sealed_body = encryption.seal(body)
    delivery.save()
    wakeups.wake_worker("gputide.notify")


def send_due() -> None:
    """Send every message that is due.

    Any number of workers may do this at once. If one dies while it is sending, that message may arrive twice.
    """
    while delivery := _due_deliveries().select_related("destination").order_by("tries", "pk").first():
        is_ours = _due_deliveries().filter(pk=delivery.pk).update(due_at=timezone.now() + _TIME_TO_SEND)
        if is_ours:
            _try_to_send(delivery)


def _due_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=timezone.now())


def _try_to_send(delivery: Delivery) -> None:
    problem = ""
    try:
        _send(delivery)
    except Exception as error:
        problem = str(error) or type(error).__name__
        logger.warning("Message %s cannot be sent yet: %s", delivery.pk, problem)
        _postpone(delivery, problem, is_receiver_down=not isinstance(error, _ERRORS_OF_ONE_MESSAGE))
    else:
        Delivery.objects.filter(pk=delivery.pk).delete()
    # A destination shows its latest problem to its user. An e-mail has no destination, and matches no row here.
    Destination.objects.filter(pk=delivery.destination_id or "").update(problem=problem)


def _postpone(delivery: Delivery, problem: str, *, is_receiver_down: bool) -> None:
    postponed = Delivery.objects.filter(pk=delivery.pk)
    if is_receiver_down:
        # All messages for that receiver are postponed together, so that each need not wait for its own timeout.
        postponed |= _due_deliveries().filter(destination=delivery.destination_id)
    doublings = min(delivery.tries, _MAX_PAUSE_DOUBLINGS)
    pause = min(_FIRST_RETRY_PAUSE * 2**doublings, _MAX_RETRY_PAUSE)
    postponed.update(due_at=timezone.now() + pause, tries=F("tries") + 1, problem=problem)


def _send(delivery: Delivery) -> None:
    body = encryption.unseal(delivery.sealed_body)
    if delivery.destination:
        url = encryption.unseal(delivery.destination.sealed_url)
        webhooks.send(url, delivery.subject, body)
    else:
        connection = get_connection(**settings.MAIL_SERVER)
        headers = {"Auto-Submitted": "auto-generated"}
        EmailMessage(delivery.subject, body, to=[delivery.email], connection=connection, headers=headers).send()
