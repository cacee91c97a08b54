"""An index of a host's free time, which answers "how soon could a task this long start here?" with one bisection.

Of all the moments at which enough GPUs come free, only those matter from which they stay free for longer than from
any earlier moment. There are few such records, and they are sorted by start and by length at once.

An outlook is one flat array, since a placement reads one for each host and the time goes into fetching them. It holds
the instants from and until which it is valid, how long the GPUs that are free at first stay so, the records' lengths,
and then their starts.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappushpop
from math import inf
from typing import TypeAlias

Outlook: TypeAlias = "array[float]"

_HEAD = 3
_ROUNDING_SECONDS = 1e-3


def build(gaps: Iterable[tuple[float, float]], count: int, since: float) -> Outlook:
    """`gaps` are those of all the GPUs, of which `count` are needed at once."""
    free_until, longest = -inf, 0.0
    lengths, starts = [], []
    # A GPU's earlier gap has ended by the time its next begins, so it can never be counted twice.
    latest_ends = [-inf] * count
    for start, end in sorted(gaps):
        heappushpop(latest_ends, end)
        if start <= since:
            free_until = latest_ends[0]
        elif latest_ends[0] - start > longest:
            longest = latest_ends[0] - start
            lengths.append(longest)
            starts.append(start)
    expires = starts[0] if starts else inf
    return array("d", [since, expires, free_until, *lengths, inf, *starts, inf])


def earliest(outlook: "Outlook | None", length: float, now: float) -> float | None:
    """A real start is never earlier than this, but may be later. None if there is no outlook for `now`."""
    if outlook is None or not outlook[0] <= now < outlook[1]:
        return None
    if now + length <= outlook[2]:
        return now
    records = (len(outlook) - _HEAD) // 2
    return outlook[bisect_left(outlook, length - _ROUNDING_SECONDS, _HEAD, _HEAD + records) + records]
