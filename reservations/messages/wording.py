"""What a message is, and how it is put into words."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from enum import Enum
from string import Formatter
from typing import Any

import msgspec
from django.conf import settings

from gputide.core.units import HOUR, counted, describe_bytes, describe_duration, describe_mib

DescribeTime = Callable[[datetime], str]

# Each member of a `MessageCode` enum adds its own.
_WORDS_BY_CODE = {
    "text": "{text}",
    "sentences": "{sentences:joined}",
}


class Message(msgspec.Struct, frozen=True):
    code: str
    values: "dict[str, str | int | float | Message | list[Message]]" = {}

    @classmethod
    def from_text(cls, text: str) -> "Message":
        """Wrap words that were written elsewhere: by the scheduler, by an agent, or by an earlier release."""
        return cls("text", {"text": text})

    @classmethod
    def join(cls, *sentences: "Message") -> "Message":
        return cls("sentences", {"sentences": list(sentences)})

    def __str__(self) -> str:
        """The words for a reader whose time zone is not known, as in a mail or a reply of the API."""
        return self.in_words(_describe_in_site_zone)

    def in_words(self, describe_time: DescribeTime, own_words: Mapping[str, str] | None = None) -> str:
        """`own_words` take the place of the usual ones, by code."""
        words = (own_words or {}).get(self.code) or _WORDS_BY_CODE[self.code]
        return _ValueFormatter(describe_time, own_words).vformat(words, (), self.values)


class MessageCode(Enum):
    """The base of the enums that list messages. A member's value is its words, as a format string.

    Besides Python's own formats, a value may have one of these:

    - `{at:time}` for a datetime
    - `{seconds:duration}`, `{size:bytes}`, `{size:mib}` and `{seconds:gpu_hours}`
    - `{gpus:count GPU}`, which gives "1 GPU" or "2 GPUs"
    - `{messages:joined}` for a list of messages
    """

    def __init__(self, words: str) -> None:
        if self.code in _WORDS_BY_CODE:
            raise ValueError(f"Two messages have the code {self.code}.")
        _WORDS_BY_CODE[self.code] = words

    @property
    def code(self) -> str:
        return self.name.lower()

    def __call__(self, **values: str | float | datetime | Message) -> Message:
        return Message(self.code, {name: _storable(value) for name, value in values.items()})


def _storable(value: str | float | datetime | Message) -> str | float | Message:
    """A time is kept as Unix seconds, to the minute. Two messages that read the same are then equal."""
    if isinstance(value, datetime):
        return int(value.replace(second=0, microsecond=0).timestamp())
    return value


class _ValueFormatter(Formatter):
    def __init__(self, describe_time: DescribeTime, own_words: Mapping[str, str] | None) -> None:
        self._describe_time = describe_time
        self._own_words = own_words

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Message):
            return value.in_words(self._describe_time, self._own_words)
        match format_spec.split():
            case ["time"]:
                return self._describe_time(datetime.fromtimestamp(value, UTC))
            case ["duration"]:
                return describe_duration(value)
            case ["bytes"]:
                return describe_bytes(value)
            case ["mib"]:
                return describe_mib(value)
            case ["gpu_hours"]:
                return _describe_gpu_hours(value)
            case ["count", noun]:
                return counted(value, noun)
            case ["joined"]:
                return " ".join(message.in_words(self._describe_time, self._own_words) for message in value)
        return format(value, format_spec)


def _describe_in_site_zone(moment: datetime) -> str:
    local = moment.astimezone(settings.SITE_ZONE)
    return f"{local:%a} {local.day} {local:%b %Y %H:%M %Z}"


def _describe_gpu_hours(gpu_seconds: float) -> str:
    hours = round(gpu_seconds / HOUR, 2)
    unit = "GPU-hour" if gpu_seconds == HOUR else "GPU-hours"
    return f"{hours:g} {unit}"
