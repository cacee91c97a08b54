"""Cutting the lists on pages into numbered pages."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest

ModelT = TypeVar("ModelT", bound=Model)

_MAX_PAGE_DIGITS = 7


class Page(Generic[ModelT]):
    """The page of a list that a request asks for.

    Unlike Django's paginator, it never counts the rows, because that would double the work of a search.
    """

    def __init__(self, request: HttpRequest, rows: QuerySet[ModelT], size: int) -> None:
        self.number = _page_number(request)
        start = (self.number - 1) * size
        rows_and_one_more = list(rows[start : start + size + 1])
        self.rows = rows_and_one_more[:size]
        self.has_next = len(rows_and_one_more) > size

    def __iter__(self) -> Iterator[ModelT]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def _page_number(request: HttpRequest) -> int:
    text = request.GET.get("page", "")
    if text.isdecimal() and len(text) <= _MAX_PAGE_DIGITS:
        return max(1, int(text))
    return 1
