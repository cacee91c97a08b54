"""Sets of time, as sorted lists of half-open spans in Unix seconds that neither touch nor overlap."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


def merge(spans: Iterable[Span]) -> list[Span]:
    """Sort spans, join those that touch or overlap, and drop the empty ones."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(span.end, merged[-1].end))
        elif span.start < span.end:
            merged.append(span)
    return merged


def intersect(left: Sequence[Span], right: Sequence[Span]) -> list[Span]:
    """Return the time that two merged lists of spans have in common."""
    common = []
    left_index = 0
    right_index = 0
    while left_index < len(left) and right_index < len(right):
        left_span = left[left_index]
        right_span = right[right_index]
        start = max(left_span.start, right_span.start)
        end = min(left_span.end, right_span.end)
        if start < end:
            common.append(Span(start, end))
        if left_span.end < right_span.end:
            left_index += 1
        else:
            right_index += 1
    return common


def subtract(spans: Sequence[Span], holes: Iterable[Span]) -> list[Span]:
    """Return the time in merged `spans` that is in none of the `holes`."""
    between_holes = []
    start = -inf
    for hole in merge(holes):
        between_holes.append(Span(start, hole.start))
        start = hole.end
    between_holes.append(Span(start, inf))
    return intersect(spans, between_holes)


def reach(spans: Iterable[Span], instant: float) -> float:
    """Return the end of the span that contains `instant`, or `instant` itself if none does."""
    for span in spans:
        if span.start <= instant < span.end:
            return span.end
    return instant
