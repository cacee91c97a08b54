"""Splitting the words of a command line, or of an #SBATCH line, into sbatch's options."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputide.core.errors import InputError, shown
from gputide.core.slurm_options import BY_LETTER, TAKES_VALUE

_MAX_LISTED_CANDIDATES = 8


class Option(NamedTuple):
    """One of sbatch's options, under its long name."""

    name: str
    value: str
    location: str = ""
    """Where the script has it, as the start of a message: `job.sh, line 3: `. It is empty for the command line."""

    @property
    def is_from_script(self) -> bool:
        return bool(self.location)

    def __str__(self) -> str:
        return f"--{self.name}={self.value}" if self.value else f"--{self.name}"


class SplitWords(NamedTuple):
    options: list[Option]
    """The options that belong to sbatch."""
    gputide_words: list[str]
    """The words that spell gputide's own options, with their values."""
    arguments: list[str]
    """The words that follow the last option."""


def split_options(
    words: Sequence[str], *, location: str = "", gputide_options: Mapping[str, bool] | None = None
) -> SplitWords:
    """Separate sbatch's options from gputide's own, and from the words that follow them.

    `gputide_options` maps each spelling of gputide's own options to whether it takes a value.
    """
    gputide_options = gputide_options or {}
    options: list[Option] = []
    gputide_words: list[str] = []
    unread = list(words)
    while unread and unread[0].startswith("-") and unread[0] != "-":
        word = unread.pop(0)
        if word == "--":
            break
        if _is_gputide_option(word, gputide_options):
            gputide_words.append(word)
            if "=" not in word and gputide_options[word]:
                gputide_words.append(_take_value(word, unread, location))
        elif word.startswith("--"):
            options.append(_read_long_option(word, unread, location))
        else:
            options.append(_read_short_option(word, unread, location))
    return SplitWords(options, gputide_words, arguments=unread)


def _is_gputide_option(word: str, gputide_options: Mapping[str, bool]) -> bool:
    spelling, has_value, _ = word.partition("=")
    if spelling not in gputide_options:
        return False
    # Both programs have a --network. That of sbatch takes a value, and that of gputide does not.
    return gputide_options[spelling] or not has_value


def _read_long_option(word: str, unread: list[str], location: str) -> Option:
    """Read `--name`, `--name=value` or `--name value`. A value that is a word of its own is removed from `unread`."""
    spelling, has_value, value = word.partition("=")
    name = _expand_long_name(spelling, location)
    if TAKES_VALUE[name] and not has_value:
        value = _take_value(spelling, unread, location)
    return Option(name, value, location)


def _read_short_option(word: str, unread: list[str], location: str) -> Option:
    """Read `-t10` or `-t 10`, or the first of several flags such as `-vW`, whose others go back into `unread`."""
    letter = word[1]
    remainder = word[2:]
    if letter not in BY_LETTER:
        raise InputError(f"{location}sbatch has no option {shown(word[:2])}.")
    name = BY_LETTER[letter]
    if TAKES_VALUE[name]:
        value = remainder or _take_value(word, unread, location)
        return Option(name, value, location)
    if remainder:
        unread.insert(0, f"-{remainder}")
    return Option(name, "", location)


def _take_value(spelling: str, unread: list[str], location: str) -> str:
    if not unread:
        raise InputError(f"{location}{spelling} needs a value.")
    return unread.pop(0)


def _expand_long_name(spelling: str, location: str) -> str:
    """Return an option's full name. As in sbatch, a prefix is enough if only one option starts with it."""
    prefix = spelling.removeprefix("--")
    if prefix in TAKES_VALUE:
        return prefix
    candidates = [name for name in TAKES_VALUE if name.startswith(prefix)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        listed = ", ".join(f"--{name}" for name in candidates[:_MAX_LISTED_CANDIDATES])
        raise InputError(f"{location}{shown(spelling)} could be any of {listed}.")
    hint = " gputide's own options go on the command line." if location else ""
    raise InputError(f"{location}{shown(spelling)} is no option of sbatch.{hint}")
