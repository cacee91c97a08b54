"""A job's options, of which the last of each name counts, and a record of those that nobody has asked for."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from gputide.core.errors import InputError, shown
from gputide.slurm.options import Option

T = TypeVar("T")

_SPELT_ALIKE = {"tasks-per-node": "ntasks-per-node"}


class Wishes:
    def __init__(self, options: Iterable[Option]) -> None:
        self._options: dict[str, Option] = {}
        for option in options:
            name = _SPELT_ALIKE.get(option.name, option.name)
            self._options.pop(name, None)  # so that they stay in the order in which they count
            self._options[name] = option
        self._unasked = dict.fromkeys(self._options)
        self.notes: list[str] = []

    def has(self, name: str) -> bool:
        self._unasked.pop(name, None)
        return name in self._options

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        if not self.has(name):
            return None
        try:
            return parse(self._options[name].value)
        except InputError as error:
            raise self.refusal(name, str(error)) from None

    def among(self, *names: str) -> list[Option]:
        return [option for name, option in self._options.items() if name in names and self.has(name)]

    def refusal(self, name: str, cause: str) -> InputError:
        return InputError(f"{self._options[name].place}--{name}: {cause}")

    def unasked(self) -> list[Option]:
        return [self._options[name] for name in self._unasked]


def count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InputError(f"{shown(text)} is not a whole number.")
    return int(text)
