"""Listing and finding the files that have come back from a task. Callers have got the task from `access`."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, QuerySet

from reservations.models import Content, Output, Task
from reservations.services.base import text_search


def list_outputs(task: Task) -> QuerySet[Output]:
    return task.outputs.order_by("path")


def search_outputs(task: Task, part_of_path: str) -> QuerySet[Output]:
    return list_outputs(task).filter(text_search.containing("path", part_of_path))


def find_output(task: Task, path: str) -> Output | None:
    return task.outputs.filter(path=path).first()


def count_outputs(task: Task) -> int:
    return task.outputs.count()


def select_contents(task: Task, hashes: Sequence[str]) -> QuerySet[Content]:
    """Return the contents with these hashes that are in the task's outputs."""
    is_output = Exists(task.outputs.filter(content=OuterRef("pk")))
    return Content.objects.filter(is_output, user=task.user_id, sha256__in=hashes)
