"""Turning a borrower's request into a checked task that is ready to be quoted or submitted. No task is saved here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.units import counted, describe_duration
from reservations.models import Dependency, Input, Task, User
from reservations.services.base import encryption, permissions
from reservations.services.base.errors import Invalid
from reservations.services.files import datasets
from reservations.services.files import inputs as input_files
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import right_sizing, scheduler_requests
from reservations.services.prediction import command_features
from reservations.services.quotas import quota_rules
from reservations.services.tasks import checks, draft_checks, pipelines, project_needs, templates

# A host cannot limit a person's CPUs or memory, so a hold keeps none from tasks unless it asks for them.
_DEFAULTS_OF_A_HOLD = {"memory_mib": 1}
_FIXED_FOR_A_HOLD = {"grace_seconds": 0, "requeue": False}
# A start that has just passed counts from the moment of booking, which comes a little after these checks.
_TIME_TO_BOOK = timedelta(seconds=5)


@dataclass(frozen=True)
class Draft:
    """A checked task that has not been saved. It can be quoted or submitted."""

    task: Task
    inputs: Sequence[Input]
    after: Sequence[Dependency] = ()
    indices: Sequence[int] = ()
    """The indices of its parts, if the task is an array."""
    notes: Sequence[str] = ()
    """What its borrower should know, such as what a template has found in the inputs."""


def draft(user: User, **fields: Any) -> Draft:
    """Check a request and build its task, or raise the reason why the request is refused."""
    if fields.get("is_hold"):
        draft_checks.check_hold(fields)
        fields = _DEFAULTS_OF_A_HOLD | fields | _FIXED_FOR_A_HOLD
    # These fields are not columns of the task or of its details.
    inputs = fields.pop("inputs", ())
    asked_datasets = fields.pop("datasets", ())
    after = fields.pop("after", ())
    indices = fields.pop("indices", ())
    secrets = fields.pop("secrets", {})
    right_size = fields.pop("right_size", None)
    check_seconds = fields.pop("check_seconds", None)
    project_name = fields.pop("project_name", "")

    dataset_inputs = datasets.as_inputs(user, asked_datasets)
    input_bytes = input_files.check(user, inputs)
    fields, inputs, template_notes = _apply_template(user, inputs, fields)
    task = Task.build(user=user, input_bytes=input_bytes, array_size=len(indices), **fields)
    task.input_file_count = sum(task_input.upload.entry_count for task_input in inputs)
    task.program.dataset_bytes = {dataset.upload_id: dataset.upload.unpacked_bytes for dataset in dataset_inputs}
    task.program.dataset_paths = datasets.paths_by_name(asked_datasets)

    draft_checks.check_combinations(task, fields)
    draft_checks.check_times(task, timezone.now())
    _choose_team(task)
    project_notes = project_needs.settle(task, inputs) + project_needs.notes_on_models(task, secrets)
    _fit_time_before_end(task)
    _seal_secrets(task, secrets)
    _check_and_describe_command(task, project_name)
    check_notes = _fit_in_now_if_a_check(task, check_seconds)
    _limit_run_time(task)
    sizing_notes = _right_size_if_wanted(task, right_size)
    waiting_notes = _check_and_explain_waiting(task, after)
    return Draft(
        task=task,
        inputs=[*inputs, *dataset_inputs],
        after=after,
        indices=indices,
        notes=[*template_notes, *project_notes, *check_notes, *sizing_notes, *waiting_notes],
    )


def _apply_template(user: User, inputs: Sequence[Input], fields: dict[str, Any]) -> templates.FilledIn:
    """Fill in a request from its template. One that has no template must have a command or be a hold."""
    if fields.get("template"):
        return templates.fill_in(user, inputs, fields)
    if not fields.get("command") and not fields.get("is_hold"):
        raise Invalid("command", "Give a command or a template, or ask for a hold.")
    return templates.FilledIn(fields, inputs, notes=[])


def _choose_team(task: Task) -> None:
    """Check the team that was asked for. By default, take the user's first team that has a host for the task."""
    if task.team:
        permissions.check_member(task.user, task.team)
        return
    teams = task.user.own_teams
    now = timezone.now()
    if len(teams) > 1:
        for team in teams:
            task.team = team
            request = scheduler_requests.request(task, {}, now)
            if scheduler.never_fits(request, fleet_cache.offered_fleet(now)) is None:
                return
    task.team = teams[0] if teams else None


def _fit_time_before_end(task: Task) -> None:
    """Give a task that has an exact end the run time that leaves room for its grace and for any host's turnover."""
    timing = task.timing
    if not timing.start_at or not timing.end_at:
        return
    now = timezone.now()
    request = scheduler_requests.request(task, {}, now)
    seconds_after = timing.grace_seconds + scheduler.longest_turnover_seconds(request, fleet_cache.offered_fleet(now))
    start = max(timing.start_at, now + _TIME_TO_BOOK)
    run_seconds = int((timing.end_at - start).total_seconds()) - seconds_after
    if run_seconds < 1:
        raise Invalid("end_at", f"That leaves no time beside {describe_duration(seconds_after)} of grace and turnover.")
    if run_seconds > MAX_RUN_SECONDS:
        raise Invalid("end_at", f"No task runs longer than {describe_duration(MAX_RUN_SECONDS)}.")
    timing.time_seconds = run_seconds


def _seal_secrets(task: Task, secrets: Mapping[str, str]) -> None:
    draft_checks.check_secrets(task, secrets)
    task.program.sealed_secrets = encryption.seal(json.dumps(secrets)) if secrets else ""


def _check_and_describe_command(task: Task, project_name: str) -> None:
    if not task.program.command:
        return
    draft_checks.check_stopping_and_resuming(task)
    # A template has already described its task to the predictor.
    if not task.program.template:
        command_features.from_command(task, project_name)


def _fit_in_now_if_a_check(task: Task, check_seconds: int | None) -> list[str]:
    """Return the notes for the borrower."""
    if task.is_check:
        return checks.fit_to_what_is_free(task, check_seconds, timezone.now())
    if check_seconds:
        raise Invalid("check_seconds", "It is the length of a check, and this task is not one.")
    return []


def _limit_run_time(task: Task) -> None:
    """Limit a task with no stated time to the longest time that its quotas allow."""
    if task.timing.time_seconds:
        return
    quota = quota_rules.find_tightest_time_limit(task)
    if quota and quota.longest_seconds:
        asked_seconds = task.timing.max_time_seconds or quota.longest_seconds
        task.timing.max_time_seconds = min(asked_seconds, quota.longest_seconds)


def _right_size_if_wanted(task: Task, is_wanted: bool | None) -> list[str]:
    """Return the notes for the borrower. If the request does not say what is wanted, the user's setting decides."""
    if is_wanted is None:
        is_wanted = right_sizing.is_automatic(task.user)
    if not is_wanted:
        return []
    was_trimmed = right_sizing.trim(task)
    return [right_sizing.explain_trimming(task)] if was_trimmed else []


def _check_and_explain_waiting(task: Task, after: Sequence[Dependency]) -> list[str]:
    """Check an array, or a task that comes after others, and return the notes that say what its quote means."""
    if not after and not task.array_size:
        return []
    pipelines.clean_dependencies(after)
    draft_checks.check_waiting(task, after)
    notes = []
    if after:
        notes.append("It is booked once the tasks before it allow. A quote is as if that were now.")
    if task.array_size:
        notes.append(f"An array of {counted(task.array_size, 'task')}. A quote is for the first.")
    return notes
