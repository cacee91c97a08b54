"""Sentences about a booked task, which several commands print."""

import math
from datetime import datetime

from gputide.cli.terminal import when
from gputide.client import Task
from gputide.core.reason_codes import Reason
from gputide.core.units import describe_duration, describe_mib

_MEMORY_HEADROOM_FACTOR = 1.25
_MIB_PER_GIB = 1024


def describe_status(task: Task) -> str:
    """Say what state a task is in, and what comes next or how it went."""
    state = task["state"]
    if task["standby"] and state in ("scheduled", "running"):
        return task["message"]
    if state == "scheduled" and task["reason"] == Reason.PAUSED:
        goes_on = f"It goes on {when(task['planned_start'])}, and by {when(task['promised_start'])} at the latest."
        return f"Paused on {task['host_name']}. {goes_on}"
    if task["reason"] == Reason.PAUSED:
        return task["message"]
    if state == "scheduled":
        planned_start = when(task["planned_start"])
        promised_start = when(task["promised_start"])
        return f"{task['message']} It starts {planned_start}, and by {promised_start} at the latest."
    if state == "running" and task["reserved_until"]:
        return f"{task['message']} Reserved until {when(task['reserved_until'])}."
    sentences = [f"Task {task['id']}: {state}.", task["message"], describe_resources_used(task)]
    return " ".join(sentence for sentence in sentences if sentence)


def runs_in_pieces(task: Task) -> bool:
    if task["resumable"] or task["saved_seconds"]:
        return True
    prediction = task["prediction"]
    return bool(task["time_seconds"] and prediction and prediction["reserved_seconds"] < task["time_seconds"])


def describe_resources_used(task: Task) -> str:
    """Say how long a task ran and how much memory it used, as far as either is known."""
    return f"{_describe_run_time(task)} {_describe_peak_memory(task)}".strip()


def _describe_run_time(task: Task) -> str:
    if not (task["started_at"] and task["ended_at"] and task["prediction"]):
        return ""
    run_time = datetime.fromisoformat(task["ended_at"]) - datetime.fromisoformat(task["started_at"])
    seconds = run_time.total_seconds()
    if task["saved_seconds"]:
        return f"It ran for {describe_duration(task['saved_seconds'] + seconds)} in {task['attempt']} pieces."
    if expected_seconds := task["prediction"]["expected_seconds"]:
        return f"It ran for {describe_duration(seconds)} (predicted: {describe_duration(expected_seconds)})."
    return f"It ran for {describe_duration(seconds)}."


def _describe_peak_memory(task: Task) -> str:
    peak_mib = task["peak_memory_mib"]
    reserved_mib = task["reserved_memory_mib"]
    if not (peak_mib and reserved_mib and task["state"] == "completed"):
        return ""
    enough_gib = math.ceil(peak_mib * _MEMORY_HEADROOM_FACTOR / _MIB_PER_GIB)
    is_half_enough = 2 * enough_gib * _MIB_PER_GIB <= reserved_mib
    advice = f", so --mem {enough_gib}G would do" if is_half_enough and not task.get("interactive") else ""
    return f"Its memory peaked at {describe_mib(peak_mib)} of {describe_mib(reserved_mib)}{advice}."


def describe_file_retention(task: Task) -> str | None:
    """Say when a task's files were deleted from the server, or until when they are kept."""
    if task["hold"] or not task["files_kept_until"]:
        return None
    if task["files_deleted_at"]:
        return f"deleted {when(task['files_kept_until'])}"
    return f"kept on the server until {when(task['files_kept_until'])}"


def login_instructions(task: Task) -> dict[str, str]:
    """Return the steps by which the borrower of a hold reaches its GPUs, as labelled rows for a table."""
    login = task["login"]
    if not login:
        return {}
    return {
        "log in": login["ssh"],
        "then run": f"export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={login['cuda_visible_devices']}",
        "for Jupyter": f"{login['jupyter']}, and there: jupyter lab --no-browser --port 8888",
    }
