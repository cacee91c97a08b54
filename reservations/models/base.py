"""What most models share."""

import secrets

from django.db import models
from django.utils import timezone

_ALPHABET = "23456789abcdefghjkmnpqrstuvwxyz"  # It has no characters that are easily confused, such as 0 and o.
_ID_LENGTH = 10


def new_id() -> str:
    number = secrets.randbelow(len(_ALPHABET) ** _ID_LENGTH)
    characters = []
    for _ in range(_ID_LENGTH):
        number, digit = divmod(number, len(_ALPHABET))
        characters.append(_ALPHABET[digit])
    return "".join(characters)


class Record(models.Model):
    """A row that users refer to, by an id that is short enough to type and tells nothing about other rows."""

    id = models.CharField(primary_key=True, max_length=20, default=new_id, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True
