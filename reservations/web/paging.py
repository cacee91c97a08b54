from collections.abc import Iterator
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest

_M = TypeVar("_M", bound=Model)


class Page(Generic[_M]):
    """Unlike Django's, it never counts the rows, which for a search would double the work."""

    def __init__(self, request: HttpRequest, rows: QuerySet[_M], size: int) -> None:
        asked = request.GET.get("page", "")
        self.number = max(1, int(asked)) if asked.isdecimal() and len(asked) < 8 else 1
        found = list(rows[(self.number - 1) * size : self.number * size + 1])
        self.rows, self.has_next = found[:size], len(found) > size

    def __iter__(self) -> Iterator[_M]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)
