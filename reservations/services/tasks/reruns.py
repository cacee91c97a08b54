"""Running a task again, with changes."""

import json
from collections.abc import Mapping
from typing import Any

from reservations.models import Task
from reservations.services.base import encryption
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.tasks import drafts

_OF_ITS_DAY = ("start_at", "not_before", "latest_start", "deadline")
_MERGED = ("env", "secrets", "params")
_INSTEAD = (*drafts.EXCLUSIVE, ("command", "template"))


def body(task: Task, changes: object) -> dict[str, Any]:
    """The request that made it, without its points in time. A field that is changed to null is left out."""
    if not isinstance(changes, Mapping):
        raise Invalid("body", "It must be an object, with the fields to change.")
    origin = task.origin
    if origin.files_deleted_at:
        raise Conflict("files_deleted", "Its files have been deleted, so it has to be submitted anew.")
    asked = {name: value for name, value in origin.program.asked.items() if name not in _OF_ITS_DAY}
    if origin.program.sealed_secrets:
        asked["secrets"] = json.loads(encryption.unseal(origin.program.sealed_secrets))
    if task.parent_id:
        asked["array"] = {"indices": [task.array_index]}
    for pair in _INSTEAD:
        if any(changes.get(name) for name in pair):
            asked |= dict.fromkeys(pair)
    again = asked | dict(changes)
    for name in _MERGED:
        if isinstance(changes.get(name), Mapping):
            merged = (asked.get(name) or {}) | changes[name]
            again[name] = {key: value for key, value in merged.items() if value is not None}
    return again


def link(task: Task, again: drafts.Draft) -> drafts.Draft:
    """Some of an array's indices stay part of the whole, in their count and in where their files go."""
    if not task.origin.array_size:
        return again
    whole = task.origin.array_details.whole_array or task.origin
    if again.indices and set(again.indices) < set(whole.parts.values_list("array_index", flat=True)):
        again.task.array_details.whole_array = whole
    return again
