"""Matching the GPUs that people ask for against what cards report."""

import re
from functools import lru_cache

from gputide.core.errors import InputError, shown

# Cards report up to 6.25% less than the size they are sold as: a "24 GB" A10 has 23,028 MiB, a "16 GB" T4 15,360.
REPORTED_SHARE = 0.93


def has_memory(reported_mib: int | None, advertised_mib: int | None) -> bool:
    """Return whether a card that reports `reported_mib` is sold as having at least `advertised_mib`."""
    if advertised_mib is None:
        return True
    return (reported_mib or 0) >= advertised_mib * REPORTED_SHARE


def is_model(model: str, wanted: str) -> bool:
    """Match whole words, whatever their spacing: `rtx4090` is an RTX 4090, but `A10` is not an A100."""
    return not wanted or _has_consecutive_words(model, wanted)


@lru_cache(maxsize=1024)
def _has_consecutive_words(model: str, wanted: str) -> bool:
    wanted_unspaced = "".join(_words(wanted))
    words = _words(model)
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            if "".join(words[start:end]) == wanted_unspaced:
                return True
    return False


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def parse_gpus(text: str) -> tuple[str, int]:
    """Read `[MODEL:]COUNT` as a model, which may be empty, and a count."""
    model, _, count = text.strip().rpartition(":")
    if not re.fullmatch(r"0*[0-9]{1,4}", count):
        raise InputError(f"{shown(text)} is not a number of GPUs. Write it like 2 or A100:2.")
    return model, int(count)
