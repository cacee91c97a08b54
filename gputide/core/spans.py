"""Sets of time, as sorted lists of half-open spans in Unix seconds that neither touch nor overlap."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


def merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(span.end, merged[-1].end))
        elif span.start < span.end:
            merged.append(span)
    return merged


def intersect(left: Sequence[Span], right: Sequence[Span]) -> list[Span]:
    common = []
    i = j = 0
    while i < len(left) and j < len(right):
        start, end = max(left[i].start, right[j].start), min(left[i].end, right[j].end)
        if start < end:
            common.append(Span(start, end))
        if left[i].end < right[j].end:
            i += 1
        else:
            j += 1
    return common


def subtract(spans: Sequence[Span], holes: Iterable[Span]) -> list[Span]:
    edges = [-inf, *(edge for hole in merge(holes) for edge in hole), inf]
    return intersect(spans, [Span(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)])


def reach(spans: Iterable[Span], instant: float) -> float:
    """The end of the span that holds `instant`, or `instant` itself where none does."""
    return next((span.end for span in spans if span.start <= instant < span.end), instant)
