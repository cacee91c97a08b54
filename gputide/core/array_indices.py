"""The indices of an array, as Slurm spells them: `0-15:4`, `1,3,5` and `1-10%2`."""

import re

from gputide.core.errors import InputError, shown

MAX_SIZE = 10_000
MAX_INDEX = 2**31 - 1

_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")


def parse_array(text: str) -> tuple[list[int], int | None]:
    """Return the indices in order, and how many may run at once if that is limited."""
    ranges, has_limit, limit = text.strip().partition("%")
    unreadable = InputError(
        f"{shown(text)} is not an array. Write it like 0-9, 1,3,5 or 0-15:4, with %2 for two at once."
    )
    if has_limit and not re.fullmatch(r"[0-9]{1,9}", limit):
        raise unreadable
    indices: set[int] = set()
    for part in ranges.removeprefix("[").removesuffix("]").split(",", MAX_SIZE):
        if not (match := _RANGE.fullmatch(part)):
            raise unreadable
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or last > MAX_INDEX or not step:
            raise unreadable
        indices.update(range(first, last + 1, step)[: MAX_SIZE + 1])
        if len(indices) > MAX_SIZE:
            raise InputError(f"An array may have at most {MAX_SIZE:,} tasks.")
    return sorted(indices), int(limit or 0) or None
