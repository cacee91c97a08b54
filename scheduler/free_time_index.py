"""An index of a host's free time, which answers "how soon could a task this long start here?" with one bisection.

Of all the moments at which enough GPUs come free, a moment matters only if they then stay free for longer than from
any earlier moment. Such record gaps are few, and they are sorted by start and by length at once.

An index is one flat array, because a placement reads one for each host, and most of its time goes into fetching them
from memory. The array holds, in order:

- the instant from which the index is valid, and the instant at which it expires;
- the instant until which the GPUs that are free at first stay free;
- the lengths of the record gaps, followed by infinity;
- the starts of the record gaps, followed by infinity.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappushpop
from math import inf
from typing import TypeAlias

FreeTimeIndex: TypeAlias = "array[float]"

_VALID_FROM = 0
_EXPIRES_AT = 1
_FREE_UNTIL = 2
_FIRST_LENGTH = 3
_ROUNDING_SECONDS = 1e-3


def build(gaps: Iterable[tuple[float, float]], count: int, since: float) -> FreeTimeIndex:
    """Index the `gaps` of all of a host's GPUs, for tasks that need `count` GPUs at once."""
    free_until = -inf
    longest = 0.0
    lengths = []
    starts = []
    # This heap holds the `count` latest ends so far. A GPU's earlier gap has ended by the time its next gap begins,
    # so no GPU is counted twice.
    latest_ends = [-inf] * count
    for start, end in sorted(gaps):
        heappushpop(latest_ends, end)
        if start <= since:
            free_until = latest_ends[0]
        elif latest_ends[0] - start > longest:
            longest = latest_ends[0] - start
            lengths.append(longest)
            starts.append(start)
    expires_at = starts[0] if starts else inf
    return array("d", [since, expires_at, free_until, *lengths, inf, *starts, inf])


def earliest_start(index: "FreeTimeIndex | None", length: float, now: float) -> float | None:
    """Return a lower bound on the start of a task this long, or None if there is no index that is valid `now`."""
    if index is None or not index[_VALID_FROM] <= now < index[_EXPIRES_AT]:
        return None
    if now + length <= index[_FREE_UNTIL]:
        return now
    gap_count = (len(index) - _FIRST_LENGTH) // 2
    position = bisect_left(index, length - _ROUNDING_SECONDS, _FIRST_LENGTH, _FIRST_LENGTH + gap_count)
    return index[position + gap_count]
