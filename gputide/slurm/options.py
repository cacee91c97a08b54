"""Splitting words into sbatch's options."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputide.core.errors import InputError, shown
from gputide.core.slurm_options import BY_LETTER, TAKES_VALUE


class Option(NamedTuple):
    name: str
    value: str
    place: str = ""
    """Such as `job.sh, line 3: `, to go before a message. Empty for the command line."""

    def __str__(self) -> str:
        return f"--{self.name}={self.value}" if self.value else f"--{self.name}"


def split(
    words: Sequence[str], place: str = "", own: Mapping[str, bool] | None = None
) -> tuple[list[Option], list[str], list[str]]:
    """Return sbatch's options, the words of those that are named in `own`, and the words after all options.

    `own` says of each of its spellings whether it takes a value.
    """
    options: list[Option] = []
    others, rest = [], list(words)

    def value_of(spelling: str) -> str:
        if not rest:
            raise InputError(f"{place}{spelling} needs a value.")
        return rest.pop(0)

    while rest and rest[0].startswith("-") and rest[0] != "-":
        if (word := rest.pop(0)) == "--":
            break
        spelling, has_value, value = word.partition("=")
        # sbatch's --network has a value, and gputide's has none.
        if own and spelling in own and (own[spelling] or not has_value):
            others += [word, value_of(word)] if own[spelling] and not has_value else [word]
        elif word.startswith("--"):
            name = _long_name(spelling, place)
            options.append(Option(name, value_of(spelling) if TAKES_VALUE[name] and not has_value else value, place))
        elif (name := BY_LETTER.get(word[1], "")) and TAKES_VALUE[name]:
            options.append(Option(name, word[2:] or value_of(word), place))
        elif name:
            options.append(Option(name, "", place))
            rest[:0] = [f"-{word[2:]}"] if word[2:] else []
        else:
            raise InputError(f"{place}sbatch has no option {shown(word[:2])}.")
    return options, others, rest


def _long_name(spelling: str, place: str) -> str:
    """Any beginning will do, if only one option has it."""
    wanted = spelling.removeprefix("--")
    names = [wanted] if wanted in TAKES_VALUE else [name for name in TAKES_VALUE if name.startswith(wanted)]
    if len(names) != 1:
        cause = f"could be any of --{', --'.join(names[:8])}" if names else "is no option of sbatch"
        hint = " gputide's own options go on the command line" if place and not names else ""
        raise InputError(f"{place}{shown(spelling)} {cause}.{hint}{hint and '.'}")
    return names[0]
