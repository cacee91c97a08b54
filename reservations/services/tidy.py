"""Deleting what has served its time."""

from datetime import timedelta

from django.conf import settings
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.utils import timezone

from reservations.models import Delivery, Invitation, Notice, Receipt, Sample, Upload
from reservations.services import outbox

_KEEP_SAMPLES = timedelta(days=7)
_KEEP_NOTICES = timedelta(days=30)
_KEEP_LEFTOVERS = timedelta(days=1)


def tidy() -> None:
    now = timezone.now()
    Sample.objects.filter(at__lt=now - _KEEP_SAMPLES).delete()
    Receipt.objects.filter(created_at__lt=now - _KEEP_LEFTOVERS).delete()
    Invitation.objects.filter(expires_at__lt=now).delete()
    Delivery.objects.filter(created_at__lt=now - outbox.KEEP_TRYING).delete()
    Notice.objects.filter(created_at__lt=now - _KEEP_NOTICES).delete()
    unused = Upload.objects.filter(inputs=None, created_at__lt=now - _KEEP_LEFTOVERS)
    for pk, name in unused.values_list("pk", "file"):
        if unused.filter(pk=pk).delete()[0]:
            default_storage.delete(name)
    for partial in settings.FILE_UPLOAD_TEMP_DIR.iterdir():  # left by a server that was killed in mid-upload
        if partial.stat().st_mtime < (now - _KEEP_LEFTOVERS).timestamp():
            partial.unlink(missing_ok=True)
    call_command("clearsessions")
