"""A template's parameters, and reading the values that people give them."""

import math
import re
from typing import Literal

from msgspec import Struct

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_LABEL
from gputide.core.protocol import HUB_NAME

Value = bool | int | float | str
ParameterType = Literal["integer", "number", "boolean", "choice", "text", "model"]

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MAX_NUMBER = 1e15


def spell_value(value: object) -> str:
    """Write a value as one would type it. JSON makes 3 a float, and a program that wants 3 refuses `3.0`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    type: ParameterType
    label: str = ""
    help: str = ""
    default: Value | None = None
    optional: bool = False
    """If an optional parameter has no value, the command's words that name it are left out."""
    min: float | None = None
    max: float | None = None
    choices: list[str] = []
    flag: str = ""
    """For a boolean, the word to pass when it is true, in place of `true` and `false`."""
    task: str = ""
    """For a model, the kind of task that the hub must list it under."""

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.optional

    @property
    def is_numeric(self) -> bool:
        return self.type in ("integer", "number")

    def parse(self, given: Value) -> Value:
        """Check and convert a value from JSON, or text from a form or a command line."""
        text = str(given)
        if isinstance(given, float):
            text = text.removesuffix(".0")
        if self.is_numeric:
            return self._parse_number(text)
        if self.type == "boolean":
            if text.lower() not in _BOOLEANS:
                raise InputError(f"{shown(text)} is neither true nor false.")
            return _BOOLEANS[text.lower()]
        if self.type == "choice" and text not in self.choices:
            raise InputError(f"{shown(text)} is not one of {', '.join(self.choices)}.")
        if self.type == "model" and not re.match(HUB_NAME, text, re.ASCII):
            raise InputError(f"{shown(text)} is not a model's name on the hub, such as facebook/detr-resnet-50.")
        if len(text) > MAX_LABEL or "\0" in text:
            raise InputError(f"It may have at most {MAX_LABEL} characters, and no NUL.")
        return text

    def _parse_number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan  # This is in no range, so it is refused below.
        least = -_MAX_NUMBER if self.min is None else self.min
        most = _MAX_NUMBER if self.max is None else self.max
        must_be_whole = self.type == "integer"
        if not least <= number <= most or (must_be_whole and not number.is_integer()):
            raise InputError(f"{shown(text)} is not {self._describe_allowed_numbers()}.")
        return int(number) if must_be_whole else number

    def _describe_allowed_numbers(self) -> str:
        words = "a whole number" if self.type == "integer" else "a number"
        if self.min is not None:
            words += f" from {self.min:g}"
        if self.max is not None:
            words += f" up to {self.max:g}"
        return words
