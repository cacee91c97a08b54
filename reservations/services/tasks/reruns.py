"""Running a task again, with changes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gputide.core.errors import InputError, shown
from gputide.templates.parameters import spell_value
from reservations.models import Task
from reservations.services.base import encryption
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.tasks import draft_checks, drafts, templates

_POINTS_IN_TIME = ("start_at", "end_at", "not_before", "latest_start", "deadline")
# A change to one of these fields is merged with the old value, key by key.
_MERGED_FIELDS = ("env", "secrets", "params")
# A change that sets one field of a pair clears the old values of both.
_ALTERNATIVE_FIELDS = (*draft_checks.EXCLUSIVE_FIELDS, ("command", "template"))


def request_body(task: Task, changes: object) -> dict[str, Any]:
    """Return the request that made a task, with `changes` applied. A field that is changed to null is left out."""
    if not isinstance(changes, Mapping):
        raise Invalid("body", "It must be an object, with the fields to change.")
    old_request = _recover_request(task)
    for pair in _ALTERNATIVE_FIELDS:
        if any(changes.get(name) for name in pair):
            old_request |= dict.fromkeys(pair)
    if "check" in changes and not changes["check"]:
        old_request.pop("check_seconds", None)
    new_request = old_request | dict(changes)
    for name in _MERGED_FIELDS:
        if isinstance(changes.get(name), Mapping):
            old_values = old_request.get(name) or {}
            merged_values = old_values | changes[name]
            new_request[name] = {key: value for key, value in merged_values.items() if value is not None}
    if _pop_wish_to_resume(new_request):
        _begin_from_its_files(task, new_request)
    if task.program.template:
        _settle_lost_params(task, new_request)
    return new_request


def _pop_wish_to_resume(request: dict[str, Any]) -> bool:
    wish = request.pop("resume", None)
    if wish is not None and not isinstance(wish, bool):
        raise Invalid("resume", "It must be true or false.")
    return bool(wish)


def _begin_from_its_files(task: Task, request: dict[str, Any]) -> None:
    """Have the new task come after the old one. It also keeps what the old one was handed, so resuming can repeat."""
    if task.array_size:
        raise Invalid("resume", "Each of an array's tasks has files of its own. Resume them one by one.")
    if task.final and not task.outputs.exists():
        raise Invalid("resume", "The task left no files to resume from.")
    earlier_tasks = request.get("after") or []
    command = request.get("command")
    resume_args = request.get("resume_args") or []
    if isinstance(earlier_tasks, list):  # The serializer refuses whatever else these fields are.
        request["after"] = [*earlier_tasks, {"task": task.pk, "on": "final"}]
    if isinstance(command, list) and isinstance(resume_args, list):
        request["command"] = command + resume_args
        request["resume_args"] = None


def _settle_lost_params(task: Task, request: dict[str, Any]) -> None:
    """A parameter that the template no longer takes must be given a new value, or an empty one to leave it out."""
    params = request.get("params")
    if not request.get("template") or not isinstance(params, dict):
        return
    for name, earlier_value in lost_params(task, str(request["template"])).items():
        if params.get(name) == "":
            del params[name]
        elif params.get(name) == earlier_value:
            advice = "Give it another value, or an empty one to leave it out."
            raise Invalid("params", f"{describe_lost_param(name, earlier_value)}. {advice}")


def usable_params(task: Task, template_name: str) -> dict[str, Any]:
    """Return those of a task's parameters that a template still takes. It may have been edited since."""
    template = templates.available().get(template_name)
    usable = {}
    for name, value in _earlier_params(task).items():
        if template and name in template.definition.params:
            with suppress(InputError):
                template.definition.params[name].parse(value)
                usable[name] = value
    return usable


def lost_params(task: Task, template_name: str) -> dict[str, Any]:
    usable = usable_params(task, template_name)
    return {name: value for name, value in _earlier_params(task).items() if name not in usable}


def describe_lost_param(name: str, value: object) -> str:
    return f"The template no longer takes {shown(spell_value(value))} for {name}"


def _earlier_params(task: Task) -> dict[str, Any]:
    params = task.origin.program.asked.get("params") or {}
    return {name: value for name, value in params.items() if value is not None}


def link(task: Task, rerun: drafts.Draft) -> drafts.Draft:
    """Tie a rerun of some of an array's indices to the whole array, which sets their count and where their files go."""
    origin = task.origin
    if not origin.array_size:
        return rerun
    whole_array = origin.array_details.whole_array or origin
    if rerun.indices:
        all_indices = set(whole_array.parts.values_list("array_index", flat=True))
        if set(rerun.indices) < all_indices:
            rerun.task.array_details.whole_array = whole_array
    return rerun


def _recover_request(task: Task) -> dict[str, Any]:
    """Return the request with its secrets, and without its points in time. For a part of an array it has one index."""
    origin = task.origin
    if origin.files_deleted_at:
        raise Conflict("files_deleted", "Its files have been deleted, so it has to be submitted anew.")
    request = {name: value for name, value in origin.program.asked.items() if name not in _POINTS_IN_TIME}
    request.pop("project", None)  # With another command the project may need other things, so it is read again.
    if origin.timing.end_at:
        request["time_seconds"] = origin.timing.time_seconds
    if origin.program.sealed_secrets:
        request["secrets"] = json.loads(encryption.unseal(origin.program.sealed_secrets))
    if task.parent_id:
        request["array"] = {"indices": [task.array_index]}
    return request
