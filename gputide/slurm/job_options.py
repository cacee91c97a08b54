"""Looking up a job's options by name."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from gputide.core.errors import InputError, shown
from gputide.slurm.options import Option

T = TypeVar("T")

_ALIASES = {"tasks-per-node": "ntasks-per-node"}
_MAX_COUNT_DIGITS = 9


class JobOptions:
    """A job's options. Where one is given twice, the later value counts.

    Every lookup is recorded, so that the user can be told of the options that the translation never read.
    """

    def __init__(self, options: Iterable[Option]) -> None:
        self._options: dict[str, Option] = {}
        for option in options:
            name = _ALIASES.get(option.name, option.name)
            # Removing the earlier value first keeps the options in the order in which each was last given.
            self._options.pop(name, None)
            self._options[name] = option
        self._read_names: set[str] = set()
        self.notes: list[str] = []
        """Sentences that tell the user where their job is treated differently than in Slurm."""

    def has(self, name: str) -> bool:
        self._read_names.add(name)
        return name in self._options

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """Return the option's parsed value, or None if it was not given."""
        if not self.has(name):
            return None
        try:
            return parse(self._options[name].value)
        except InputError as error:
            raise self.make_error(name, str(error)) from None

    def given_among(self, *names: str) -> list[Option]:
        """Return those of the named options that were given, in the order in which they were given."""
        self._read_names.update(names)
        return [option for name, option in self._options.items() if name in names]

    def unread(self) -> list[Option]:
        return [option for name, option in self._options.items() if name not in self._read_names]

    def make_error(self, name: str, cause: str) -> InputError:
        """Return an error that names the option and the line where it was given."""
        return InputError(f"{self._options[name].location}--{name}: {cause}")


def parse_count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= _MAX_COUNT_DIGITS):
        raise InputError(f"{shown(text)} is not a whole number.")
    return int(text)
