"""The indices of an array, as Slurm spells them: `0-15:4`, `1,3,5` and `1-10%2`."""

import re

from gputide.core.errors import InputError, shown

MAX_SIZE = 10_000
MAX_INDEX = 2**31 - 1

_RANGE = re.compile(r"(?P<first>[0-9]{1,10})(?:-(?P<last>[0-9]{1,10})(?::(?P<step>[0-9]{1,10}))?)?")
_LIMIT = re.compile(r"[0-9]{1,9}")


def parse_array(text: str) -> tuple[list[int], int | None]:
    """Return the indices in order, and how many tasks may run at once if that is limited."""
    ranges, has_limit, limit = text.strip().partition("%")
    if has_limit and not _LIMIT.fullmatch(limit):
        raise _not_an_array(text)
    ranges = ranges.removeprefix("[").removesuffix("]")
    indices: set[int] = set()
    for part in ranges.split(",", maxsplit=MAX_SIZE):
        index_range = _parse_range(part)
        if index_range is None:
            raise _not_an_array(text)
        indices.update(index_range[: MAX_SIZE + 1])  # One index too many is enough to refuse a huge range.
        if len(indices) > MAX_SIZE:
            raise InputError(f"An array may have at most {MAX_SIZE:,} tasks.")
    max_running = int(limit or 0)
    return sorted(indices), max_running or None


def _parse_range(text: str) -> range | None:
    match = _RANGE.fullmatch(text)
    if not match:
        return None
    first = int(match["first"])
    last = int(match["last"] or first)
    step = int(match["step"] or 1)
    if last < first or last > MAX_INDEX or step == 0:
        return None
    return range(first, last + 1, step)


def _not_an_array(text: str) -> InputError:
    return InputError(f"{shown(text)} is not an array. Write it like 0-9, 1,3,5 or 0-15:4, with %2 for two at once.")
