"""Deleting what has served its time."""

from datetime import timedelta

from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

from reservations.models import Delivery, Host, Invitation, Notice, Receipt, Upload
from reservations.services.accounting import metering
from reservations.services.base import locks
from reservations.services.base.errors import contained
from reservations.services.files import uploads
from reservations.services.notices import outbox
from reservations.services.tasks import retention

_KEEP_NOTICES = timedelta(days=30)
_KEEP_LEFTOVERS = timedelta(days=1)


def tidy() -> None:
    now = timezone.now()
    Receipt.objects.filter(created_at__lt=now - _KEEP_LEFTOVERS).delete()
    Invitation.objects.filter(expires_at__lt=now).delete()
    Delivery.objects.filter(created_at__lt=now - outbox.KEEP_TRYING).delete()
    Notice.objects.filter(created_at__lt=now - _KEEP_NOTICES).delete()
    retention.expire(now)
    uploads.discard(Upload.objects.filter(created_at__lt=now - _KEEP_LEFTOVERS))
    for host_id in Host.objects.filter(removed_at=None).values_list("pk", flat=True):
        with contained(f"Host {host_id}"), locks.host(host_id) as host:
            metering.tally(host, timezone.now())
    for partial in settings.FILE_UPLOAD_TEMP_DIR.iterdir():  # left by a server that was killed in mid-upload
        if partial.stat().st_mtime < (now - _KEEP_LEFTOVERS).timestamp():
            partial.unlink(missing_ok=True)
    call_command("clearsessions")
