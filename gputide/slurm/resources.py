"""GPUs, CPUs and memory. Slurm counts them for each of a job's processes, which here are all on one host."""

import re
from typing import Any, NamedTuple

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_size
from gputide.slurm.wishes import Wishes, count

_ONE_HOST = "A task here runs on one host, so a job of several nodes cannot be booked. Ask for all its GPUs on one."
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class _Gpus(NamedTuple):
    model: str
    number: int


def resources(wishes: Wishes) -> dict[str, Any]:
    _check_one_node(wishes)
    per_gpu = wishes.get("ntasks-per-gpu", count)
    processes = wishes.get("ntasks", count) or wishes.get("ntasks-per-node", count)
    model, gpus = _gpus(wishes, processes or 1)
    processes = processes or (per_gpu or 0) * gpus or 1
    if processes > 1:
        wishes.notes.append(
            f"It gets the CPUs of {processes} tasks, but `srun` starts its command once. torchrun starts several."
        )
    per_task, per_gpu = wishes.get("cpus-per-task", count), wishes.get("cpus-per-gpu", count)
    cpus = per_gpu * gpus if per_gpu and not per_task else (per_task or 1) * processes
    cpus = max(cpus, processes, wishes.get("mincpus", count) or 1)
    body = {"gpus": gpus, "gpu_model": model or None, "cpus": cpus, "host": wishes.get("nodelist", _node)}
    return body | _memory(wishes, cpus, gpus)


def _check_one_node(wishes: Wishes) -> None:
    if (wishes.get("nodes", lambda text: count(re.split("[-,]", text)[0])) or 1) > 1:
        raise wishes.refusal("nodes", _ONE_HOST)
    on_a_node = wishes.get("ntasks-per-node", count)
    if on_a_node and (wishes.get("ntasks", count) or 0) > on_a_node:
        raise wishes.refusal("ntasks", f"That is more than --ntasks-per-node. {_ONE_HOST}")


def _node(text: str) -> str:
    if match := re.fullmatch(r"([^,\[\]]*)\[(\d+)\]", text):
        return match[1] + match[2]
    if re.search(r"[,\[]", text):
        raise InputError(_ONE_HOST)
    return text


def _gpus(wishes: Wishes, processes: int) -> _Gpus:
    """On one node, a job's total and a node's are the same. Where a script gives several, the most counts."""
    asked = [wishes.get(name, _typed_count) for name in ("gpus", "gpus-per-node", "gpus-per-socket")]
    asked.append(wishes.get("gres", lambda text: _gres(text, wishes)))
    if each := wishes.get("gpus-per-task", _typed_count) or wishes.get("tres-per-task", _tres):
        asked.append(_Gpus(each.model, each.number * processes))
    if not (given := [gpus for gpus in asked if gpus]):
        wishes.notes.append("It names no GPU. Every task here has one, so one is booked.")
        return _Gpus("", 1)
    return _Gpus(next((gpus.model for gpus in given if gpus.model), ""), max(gpus.number for gpus in given))


def _typed_count(text: str) -> _Gpus:
    """`2`, `a100:2` or `a100`."""
    if "," in text:
        raise InputError("The GPUs of a task here are all of one model.")
    if not (match := re.fullmatch(r"(?:([^:]+):)?([0-9]{1,9})|([0-9.]*[A-Za-z][\w.+-]*)", text)):
        raise InputError(f"{shown(text)} is not a number of GPUs. Write it like 2 or a100:2.")
    return _Gpus(match[1] or match[3] or "", int(match[2] or 1))


def _tres(text: str) -> _Gpus:
    if not (match := re.fullmatch(r"gres[/:]gpu[:=]([^,]+)", text)):
        raise InputError("Here it takes only GPUs, like gres/gpu=2. Give CPUs with --cpus-per-task.")
    return _typed_count(match[1].replace("=", ":"))


def _gres(text: str, wishes: Wishes) -> _Gpus | None:
    if text.lower() == "none":
        return _Gpus("", 0)
    found = []
    for item in text.split(","):
        name, has_more, rest = item.removeprefix("gres:").partition(":")
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{shown(item)} is not a resource. Write it like gpu:2 or gpu:a100:2.")
        if name == "gpu":
            found.append(rest if has_more else "1")
        else:
            wishes.notes.append(f"--gres={item} has no meaning here.")
    return _typed_count(",".join(found)) if found else None


def _memory(wishes: Wishes, cpus: int, gpus: int) -> dict[str, Any]:
    given, is_alone = wishes.among(*_MEMORY), wishes.get("exclusive", lambda kind: not kind)
    if len(given) > 1 and bool(given[-1].place) == bool(given[-2].place):  # the command line overrides the script
        raise wishes.refusal(given[-1].name, "--mem, --mem-per-cpu and --mem-per-gpu exclude each other.")
    mib = None
    if given:
        each = wishes.get(
            given[-1].name, lambda text: 0 if re.fullmatch(r"(?i)0+([kmgt]b?)?", text) else parse_size(text)
        )
        mib = (each or 0) * {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": max(gpus, 1)}[given[-1].name]
    if is_alone is False:
        wishes.notes.append("--exclusive with a value has no meaning here.")
    return {"all_memory": True} if mib == 0 or is_alone else {"memory_mib": mib}
