"""Column types of our own."""

from typing import Any

import msgspec
from django.db import models

from reservations.messages import Message


class MessageField(models.Field):
    """A message's code and values, stored as JSON in a text column."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, expression: object, connection: object) -> Message | None:
        return None if value is None else msgspec.json.decode(value, type=Message)

    def get_prep_value(self, value: Message) -> str:
        if not isinstance(value, Message):
            raise TypeError(f"{self} takes a Message, and not {value!r}.")
        return msgspec.json.encode(value).decode()

    def to_python(self, value: Any) -> Message:
        """Restoring a backup passes the message as a dictionary."""
        return msgspec.convert(value, Message)
