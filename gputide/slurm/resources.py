"""Translating a job's request for GPUs, CPUs and memory.

Slurm counts resources for each of a job's processes, which it calls tasks. Here all of them run on one host.
"""

import re
from functools import partial
from typing import Any, NamedTuple

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_size
from gputide.slurm.job_options import JobOptions, parse_count

_ONE_HOST_MESSAGE = (
    "A task here runs on one host, so a job of several nodes cannot be booked. Ask for all its GPUs on one."
)
_GPU_COUNT = re.compile(r"(?:(?P<model>[^:]+):)?(?P<number>[0-9]{1,9})")
_GPU_MODEL = re.compile(r"[0-9.]*[A-Za-z][\w.+-]*")
# Slurm has no option for a GPU's memory, so clusters define a resource for it, under names such as these.
_GPU_MEMORY_RESOURCE = re.compile(r"vram(_?per_?gpu)?|gpu[_-]?(mem|memory|ram)", re.IGNORECASE)
_ZERO_MEMORY = re.compile(r"0+([kmgt]b?)?", re.IGNORECASE)


class _GpuRequest(NamedTuple):
    model: str
    """The empty string stands for any model."""
    number: int


def resource_fields(options: JobOptions) -> dict[str, Any]:
    """Return the fields of a task's body that ask for GPUs, CPUs, memory, a host and ranks."""
    _check_one_node(options)
    processes_per_gpu = options.get("ntasks-per-gpu", parse_count) or 0
    stated_processes = options.get("ntasks", parse_count) or options.get("ntasks-per-node", parse_count)
    gpus = _requested_gpus(options, processes=stated_processes or 1)
    processes = stated_processes or max(processes_per_gpu * gpus.number, 1)
    cpus = _requested_cpus(options, processes=processes, gpus=gpus.number)
    return {
        "gpus": gpus.number,
        "gpu_model": gpus.model or None,
        "min_gpu_memory_mib": options.get("gres", _parse_gpu_memory_mib),
        "cpus": cpus,
        "host": options.get("nodelist", _parse_node_name),
        **_memory_fields(options, cpus=cpus, gpus=gpus.number),
        "slurm": _rank_fields(options, processes),
    }


def _rank_fields(options: JobOptions, processes: int) -> dict[str, int]:
    """Return what `srun` has to know on the host."""
    fields = {"ntasks": processes} if processes > 1 else {}
    if per_node := options.get("ntasks-per-node", parse_count):
        fields["ntasks_per_node"] = per_node
    per_process = _gpus_per_process(options)
    if per_process and per_process.number:
        fields["gpus_per_task"] = per_process.number
    return fields


def _gpus_per_process(options: JobOptions) -> _GpuRequest | None:
    return options.get("gpus-per-task", _parse_gpu_count) or options.get("tres-per-task", _parse_tres)


def _check_one_node(options: JobOptions) -> None:
    fewest_nodes = options.get("nodes", _parse_fewest_nodes) or 1
    if fewest_nodes > 1:
        raise options.make_error("nodes", _ONE_HOST_MESSAGE)
    if processes_per_node := options.get("ntasks-per-node", parse_count):
        processes = options.get("ntasks", parse_count) or 0
        if processes > processes_per_node:
            raise options.make_error("ntasks", f"That is more than --ntasks-per-node. {_ONE_HOST_MESSAGE}")


def _parse_fewest_nodes(text: str) -> int:
    """Return the first number of `2`, `1-4` or `1,2,4`."""
    return parse_count(re.split("[-,]", text)[0])


def _parse_node_name(text: str) -> str:
    """Read a list of nodes that names only one, such as `node07` or `node[07]`."""
    if match := re.fullmatch(r"(?P<prefix>[^,\[\]]*)\[(?P<number>\d+)\]", text):
        return match["prefix"] + match["number"]
    if "," in text or "[" in text:
        raise InputError(_ONE_HOST_MESSAGE)
    return text


def _requested_gpus(options: JobOptions, *, processes: int) -> _GpuRequest:
    """Combine all the options that ask for GPUs.

    On one node, the job's total and the node's are the same. If several options are given, the largest counts.
    """
    possible_requests = [
        options.get("gpus", _parse_gpu_count),
        options.get("gpus-per-node", _parse_gpu_count),
        options.get("gpus-per-socket", _parse_gpu_count),
        options.get("gres", partial(_parse_gres, notes=options.notes)),
    ]
    requests = [request for request in possible_requests if request is not None]
    if per_process := _gpus_per_process(options):
        requests.append(_GpuRequest(per_process.model, per_process.number * processes))
    if not requests:
        options.notes.append("It names no GPU. One is booked, unless you give --gres=none.")
        return _GpuRequest(model="", number=1)
    models = [request.model for request in requests if request.model]
    return _GpuRequest(model=models[0] if models else "", number=max(request.number for request in requests))


def _parse_gpu_count(text: str) -> _GpuRequest:
    """Read `2`, `a100:2` or `a100`."""
    if "," in text:
        raise InputError("The GPUs of a task here are all of one model.")
    if match := _GPU_COUNT.fullmatch(text):
        return _GpuRequest(model=match["model"] or "", number=int(match["number"]))
    if _GPU_MODEL.fullmatch(text):
        return _GpuRequest(model=text, number=1)
    raise InputError(f"{shown(text)} is not a number of GPUs. Write it like 2 or a100:2.")


def _parse_tres(text: str) -> _GpuRequest:
    """Read the value of --tres-per-task, such as `gres/gpu:a100=2`."""
    match = re.fullmatch(r"gres[/:]gpu[:=](?P<count>[^,]+)", text)
    if not match:
        raise InputError("Here it takes only GPUs, like gres/gpu=2. Give CPUs with --cpus-per-task.")
    return _parse_gpu_count(match["count"].replace("=", ":"))


def _parse_gres(text: str, notes: list[str]) -> _GpuRequest | None:
    """Read the GPUs in a list such as `gpu:a100:2,tmpfs:10G`, and add a note for each other resource."""
    if text.lower() == "none":
        return _GpuRequest(model="", number=0)
    gpu_counts = []
    for item in text.split(","):
        resource, has_count, count = item.removeprefix("gres:").partition(":")
        if not re.fullmatch(r"[\w-]+", resource):
            raise InputError(f"{shown(item)} is not a resource. Write it like gpu:2 or gpu:a100:2.")
        if resource == "gpu":
            gpu_counts.append(count if has_count else "1")
        elif not _GPU_MEMORY_RESOURCE.fullmatch(resource):
            notes.append(f"--gres={item} has no meaning here.")
    if not gpu_counts:
        return None
    return _parse_gpu_count(",".join(gpu_counts))


def _parse_gpu_memory_mib(text: str) -> int | None:
    """Read the memory of each GPU in a list such as `gpu:1,VramPerGpu:40G`."""
    for item in text.split(","):
        resource, _, size = item.removeprefix("gres:").partition(":")
        if _GPU_MEMORY_RESOURCE.fullmatch(resource):
            if size.isdecimal():
                raise InputError(f"{shown(item)} could be in MiB or in GiB. Write it with its unit, like {size}G.")
            return parse_size(size)
    return None


def _requested_cpus(options: JobOptions, *, processes: int, gpus: int) -> int:
    cpus_per_process = options.get("cpus-per-task", parse_count)
    cpus_per_gpu = options.get("cpus-per-gpu", parse_count)
    fewest_cpus = options.get("mincpus", parse_count) or 1
    if cpus_per_process:
        cpus = cpus_per_process * processes
    elif cpus_per_gpu:
        cpus = cpus_per_gpu * gpus
    else:
        cpus = processes
    return max(cpus, processes, fewest_cpus)


def _memory_fields(options: JobOptions, *, cpus: int, gpus: int) -> dict[str, Any]:
    memory_mib = _requested_memory_mib(options, cpus=cpus, gpus=gpus)
    exclusive_scope = options.get("exclusive", str)
    if exclusive_scope:
        options.notes.append("--exclusive with a value has no meaning here.")
    # In Slurm, both --mem=0 and a bare --exclusive ask for all of a node's memory.
    if memory_mib == 0 or exclusive_scope == "":
        return {"all_memory": True}
    return {"memory_mib": memory_mib}


def _requested_memory_mib(options: JobOptions, *, cpus: int, gpus: int) -> int | None:
    multipliers = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": max(gpus, 1)}
    given = options.given_among(*multipliers)
    if not given:
        return None
    last = given[-1]
    # Two of these options conflict, unless the later one is on the command line and so overrides the script.
    if len(given) > 1 and last.is_from_script == given[-2].is_from_script:
        raise options.make_error(last.name, "--mem, --mem-per-cpu and --mem-per-gpu exclude each other.")
    stated_mib = options.get(last.name, _parse_memory_mib) or 0
    return stated_mib * multipliers[last.name]


def _parse_memory_mib(text: str) -> int:
    return 0 if _ZERO_MEMORY.fullmatch(text) else parse_size(text)
