"""Messages on their way out. Each is a row until it has been sent, so an outage delays it and loses nothing."""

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
_FIRST_RETRY, _LAST_RETRY = timedelta(seconds=5), timedelta(minutes=15)
_TAKEN_FOR = timedelta(minutes=2)


def mail(email: str, subject: str, body: str) -> None:
    if email and settings.MAIL_SERVER:
        _add(Delivery(email=email), subject, body)


def post(destination: Destination, subject: str, body: str) -> None:
    _add(Delivery(destination=destination), subject, body)


def _add(delivery: Delivery, subject: str, body: str) -> None:
    delivery.subject, delivery.sealed_body = " ".join(subject.split()), encryption.seal(body)
    delivery.save()
    wakeups.worker("gputide.notify")


def send_due() -> None:
    """Any number of workers may do this at once. One that dies in mid-send leaves a message that comes twice."""
    while delivery := _due().select_related("destination").order_by("tries", "pk").first():
        if _due().filter(pk=delivery.pk).update(due_at=timezone.now() + _TAKEN_FOR):
            _try(delivery)


def _due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=timezone.now())


def _try(delivery: Delivery) -> None:
    own, problem = Delivery.objects.filter(pk=delivery.pk), ""
    try:
        _send(delivery)
    except Exception as error:
        problem = str(error) or type(error).__name__
        logger.warning("Message %s cannot be sent yet: %s", delivery.pk, problem)
        # Where the other end is down, all that waits for it waits together, rather than each for its own timeout.
        is_its_own = isinstance(error, smtplib.SMTPRecipientsRefused | smtplib.SMTPDataError | ValueError | Refused)
        waiting = own if is_its_own else own | _due().filter(destination=delivery.destination_id)
        pause = min(_FIRST_RETRY * 2 ** min(delivery.tries, 10), _LAST_RETRY)
        waiting.update(due_at=timezone.now() + pause, tries=F("tries") + 1, problem=problem)
    else:
        own.delete()
    Destination.objects.filter(pk=delivery.destination_id or "").update(problem=problem)


def _send(delivery: Delivery) -> None:
    body = encryption.unseal(delivery.sealed_body)
    if delivery.destination:
        webhooks.send(encryption.unseal(delivery.destination.sealed_url), delivery.subject, body)
    else:
        server, headers = get_connection(**settings.MAIL_SERVER), {"Auto-Submitted": "auto-generated"}
        EmailMessage(delivery.subject, body, to=[delivery.email], connection=server, headers=headers).send()
