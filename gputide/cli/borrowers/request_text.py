"""Telling a borrower what is about to be asked for and sent, so that a mistake shows before anything is booked."""

from collections.abc import Iterator, Mapping
from typing import Any

from gputide.cli.terminal import TIMES_SIGN, say, when
from gputide.client._folder import Selection
from gputide.core.paths import DatasetReference
from gputide.core.units import counted, describe_bytes, describe_duration, describe_mib

_MAX_LISTED_FILES = 20


def describe_request(body: Mapping[str, Any]) -> str:
    """Put a task's body into one sentence."""
    phrases = [*_resource_phrases(body), *_timing_phrases(body), *_other_phrases(body)]
    ending = ", in pieces if need be" if body.get("resumable") else ""
    return f"Asking for {', '.join(phrases)}{ending}."


def _resource_phrases(body: Mapping[str, Any]) -> Iterator[str]:
    if "template" in body:
        yield f"the template {body['template']}"
    if "gpus" in body and "gpu_model" in body:
        yield f"{body['gpus']} {TIMES_SIGN} {body['gpu_model']}"
    elif "gpus" in body:
        yield counted(body["gpus"], "GPU") if body["gpus"] else "no GPU"
    if "min_gpu_memory_mib" in body:
        yield f"{describe_mib(body['min_gpu_memory_mib'])} of GPU memory"
    if "gpu_share_mib" in body:
        yield f"a cooperative share of {describe_mib(body['gpu_share_mib'])} of it"
    if "cpus" in body:
        yield counted(body["cpus"], "CPU")
    if "memory_mib" in body:
        yield f"{describe_mib(body['memory_mib'])} of memory"
    if "all_memory" in body:
        yield "all of a host's memory"


def _timing_phrases(body: Mapping[str, Any]) -> Iterator[str]:
    if "time_seconds" in body:
        yield f"for {describe_duration(body['time_seconds'])}"
    if "max_time_seconds" in body:
        yield f"for at most {describe_duration(body['max_time_seconds'])}"
    if "not_before" in body:
        yield f"not before {when(body['not_before'])}"
    if "start_at" in body:
        yield f"starting exactly {when(body['start_at'])}"
    if "end_at" in body:
        yield f"until {when(body['end_at'])}"
    if "deadline" in body:
        yield f"done by {when(body['deadline'])}"
    if body.get("standby"):
        yield "on standby"


def _other_phrases(body: Mapping[str, Any]) -> Iterator[str]:
    if "network" in body:
        yield "a network" if body["network"] else "no network"
    if ranks := body.get("slurm", {}).get("ntasks"):
        yield f"{ranks} ranks"
    for model_name in body.get("models", ()):
        yield f"the model {model_name}"
    if "grace_seconds" in body:
        yield f"{describe_duration(body['grace_seconds'])} of grace"
    if body.get("pause") is False:
        yield "never paused"
    if signal := body.get("signal"):
        yield f"SIG{signal['name']} {describe_duration(signal['lead_seconds'])} before a stop"
    if datasets := body.get("datasets"):
        references = [DatasetReference.parse(dataset) for dataset in datasets]
        if folders := [f"/data/{reference.name}" for reference in references if not reference.path]:
            yield f"the data in {', '.join(folders)}"
        for reference in references:
            if reference.path:
                yield f"the data set {reference.name} in ./{reference.path}"
    if dependencies := body.get("after"):
        task_ids = [dependency["task"] for dependency in dependencies]
        yield f"after {' and '.join(task_ids)}"
    if array := body.get("array"):
        yield counted(len(array["indices"]), "time")
        if array["max_running"]:
            yield f"{array['max_running']} at once"


def report_selection(selection: Selection) -> None:
    """Say how much of the folder will be sent, and name what will not."""
    say(f"The folder has {counted(selection.file_count, 'file')} ({describe_bytes(selection.size_bytes)}) to send.")
    if selection.left_out:
        left_out = sorted(selection.left_out, key=_depth)
        unlisted_count = len(left_out) - _MAX_LISTED_FILES
        more = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        say(f"Left out: {', '.join(left_out[:_MAX_LISTED_FILES])}{more}. Send any of them with --include.")
    if selection.left_out_checkpoints:
        names = ", ".join(selection.left_out_checkpoints[:_MAX_LISTED_FILES])
        say(f"Warning: the task cannot resume from the checkpoints in {names}, because they are left out.")
    if selection.dataset_paths:
        say(f"Not sent, because a data set takes its place: {', '.join(selection.dataset_paths)}.")
    if selection.unsendable:
        say(f"Cannot be sent: {', '.join(selection.unsendable[:_MAX_LISTED_FILES])}.")


def _depth(name: str) -> int:
    return name.removesuffix("/").count("/")
