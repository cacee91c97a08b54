"""Searching and narrowing lists of tasks. Callers pass the tasks that the user may see, from `access`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.db.models import F, Func, Q, QuerySet, TextField

from reservations.models import State, Task
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import text_search

WAITING_STATES = (State.PENDING, State.SCHEDULED)


class _JoinedWords(Func):
    """A JSON list of words as one line of text, without the punctuation and the escapes of JSON."""

    template = "(SELECT string_agg(word, ' ') FROM jsonb_array_elements_text(%(expressions)s) AS word)"
    output_field = TextField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "(SELECT group_concat(value, ' ') FROM json_each(%(expressions)s))"
        return self.as_sql(compiler, connection, template=template, **context)


@dataclass(frozen=True)
class Overview:
    """A user's tasks, grouped for the home page."""

    running: QuerySet[Task]
    waiting: QuerySet[Task]
    """The one that is promised the earliest start comes first."""
    ended: QuerySet[Task]
    """The one that ended last comes first."""
    unended_count: int


def search(tasks: QuerySet[Task], *, words: list[str], states: Collection[str], array_id: str) -> QuerySet[Task]:
    """Return the tasks that match every word, and that are in one of `states` if any are given.

    With `array_id`, return that array's parts in order. Without it, leave out all parts, and put the newest first.
    """
    tasks = tasks.alias(command_line=_JoinedWords("program__command"))
    for word in words:
        tasks = tasks.filter(_matches_word(word))
    if states:
        tasks = tasks.filter(state__in=states)
    if array_id:
        return tasks.filter(parent=array_id).order_by("array_index")
    return without_array_parts(tasks).order_by("-created_at")


def _matches_word(word: str) -> Q:
    is_named = Q(pk=word.lower()) | text_search.containing("name", word)
    return is_named | text_search.equal_to("program__template", word) | text_search.containing("command_line", word)


def without_array_parts(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.filter(parent=None)


def filter_by_final(tasks: QuerySet[Task], *, is_final: bool) -> QuerySet[Task]:
    if is_final:
        return tasks.filter(state__in=FINAL_STATES)
    return tasks.exclude(state__in=FINAL_STATES)


def unended(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.filter(closed_at=None)


def overview(tasks: QuerySet[Task]) -> Overview:
    newest_first = without_array_parts(tasks).order_by("-created_at")
    unended_tasks = unended(newest_first)
    return Overview(
        running=unended_tasks.exclude(state__in=WAITING_STATES),
        waiting=unended_tasks.filter(state__in=WAITING_STATES).order_by(F("promised_start").asc(nulls_last=True)),
        ended=newest_first.filter(closed_at__isnull=False).order_by("-closed_at"),
        unended_count=unended_tasks.count(),
    )
