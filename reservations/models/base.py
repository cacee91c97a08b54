import secrets

from django.db import models
from django.utils import timezone

_ALPHABET = "23456789abcdefghjkmnpqrstuvwxyz"  # nothing that is read as something else


def new_id() -> str:
    number, base = secrets.randbelow(len(_ALPHABET) ** 10), len(_ALPHABET)
    return "".join([_ALPHABET[number // base**place % base] for place in range(10)])


class Record(models.Model):
    """A row that users refer to, by an id that is short enough to type and tells nothing about other rows."""

    id = models.CharField(primary_key=True, max_length=20, default=new_id, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True
