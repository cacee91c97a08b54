"""Deleting the rows and files that are no longer needed."""

from datetime import datetime, timedelta

from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

from reservations.models import Delivery, Host, Invitation, Notice, PartialContent, Receipt, Upload
from reservations.services.accounting import metering
from reservations.services.base import locks
from reservations.services.base.errors import skipped_on_failure
from reservations.services.files import host_contents, live_copies, uploads
from reservations.services.notices import outbox
from reservations.services.store import collection, partials
from reservations.services.tasks import retention

_KEEP_NOTICES = timedelta(days=30)
_KEEP_LEFTOVERS = timedelta(days=1)


def clean_up() -> None:
    """Delete whatever has expired, and bring each host's record of lent time up to date."""
    now = timezone.now()
    _delete_expired_rows(now)
    retention.delete_expired_files(now)
    _delete_unused_files(now - _KEEP_LEFTOVERS)
    _record_lent_time()
    _delete_temporary_files(now)
    call_command("clearsessions")


def delete_unused_contents() -> None:
    collection.collect(stored_before=timezone.now() - _KEEP_LEFTOVERS)


def _delete_expired_rows(now: datetime) -> None:
    Receipt.objects.filter(created_at__lt=now - _KEEP_LEFTOVERS).delete()
    Invitation.objects.filter(expires_at__lt=now).delete()
    Delivery.objects.filter(created_at__lt=now - outbox.KEEP_TRYING).delete()
    Notice.objects.filter(created_at__lt=now - _KEEP_NOTICES).delete()


def _delete_unused_files(unused_since: datetime) -> None:
    uploads.discard(Upload.objects.filter(created_at__lt=unused_since))
    live_copies.delete_unused()
    host_contents.end_abandoned_transfers()
    abandoned = PartialContent.objects.filter(renewed_at__lt=unused_since)
    for user_id in set(abandoned.values_list("user", flat=True)):
        partials.discard(user_id, abandoned.filter(user=user_id))
    delete_unused_contents()


def _record_lent_time() -> None:
    for host_id in Host.objects.filter(removed_at=None).values_list("pk", flat=True):
        with skipped_on_failure(f"Host {host_id}"), locks.host(host_id) as host:
            metering.record_lent_time(host, timezone.now())


def _delete_temporary_files(now: datetime) -> None:
    """Delete the temporary files of any server that was killed in the middle of an upload."""
    oldest_to_keep = (now - _KEEP_LEFTOVERS).timestamp()
    for path in settings.FILE_UPLOAD_TEMP_DIR.iterdir():
        if path.stat().st_mtime < oldest_to_keep:
            path.unlink(missing_ok=True)
