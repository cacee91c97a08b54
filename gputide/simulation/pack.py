"""Filling a cluster with pods that never leave, to see how many of its GPUs a policy strands."""

import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import scheduler
from gputide.core.errors import InputError
from gputide.core.tables.reading import Row, read_rows
from gputide.core.units import HOUR
from gputide.simulation.measures import share
from gputide.simulation.site import Progress
from gputide.simulation.wording import Figures
from scheduler import NO_GPU, Calendar, Fleet, Gpu, Host, Mix, Request, RunTime, Shape
from scheduler.calendar import Need, Room
from scheduler.packing import Choice
from scheduler.timeline import ALWAYS

MAX_PODS = 1_000_000
_MAX_GPUS_OF_A_NODE = 256
_WHOLE = 1000  # the lists count thousandths of a GPU, which stand in for its MiB
_FOR_GOOD = RunTime(HOUR, HOUR)  # the clock stands still, so any length will do


class _BestFit(Mix):
    """The fullest host that has room, and on it the fullest card."""

    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        left = room.whole_gpus + sum(room.remnants_mib) / room.card_mib
        return Choice(left, room.cpus, remnant_mib or room.card_mib, remnant_mib)


class _Random(Mix):
    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        return Choice(hash((*filter(None, need), room, remnant_mib)), 0, 0, remnant_mib)


POLICIES: dict[str, Callable[[Sequence[Shape]], Mix]] = {
    "default": Mix.of,
    "best-fit": _BestFit.of,
    "random": _Random.of,
}


def read_nodes(path: Path) -> list[Host]:
    nodes: list[Host] = []
    for row in read_rows(path, ["cpu_milli", "memory_mib", "gpu"]):
        if (count := _whole(row, "gpu")) > _MAX_GPUS_OF_A_NODE:
            raise row.error("gpu", f"is more than {_MAX_GPUS_OF_A_NODE}")
        gpus = tuple(Gpu(str(index), row.text("model") or "GPU", _WHOLE, ALWAYS) for index in range(count))
        nodes.append(Host(str(len(nodes)), _whole(row, "cpu_milli"), _whole(row, "memory_mib"), gpus))
    if not any(node.gpus for node in nodes):
        raise InputError(f"{path.name} has no node with a GPU.")
    return nodes


def read_pods(path: Path, nodes: Sequence[Host]) -> list[Request]:
    kinds, pods = sorted({kind for node in nodes for kind in node.kinds}), []
    for row in read_rows(path, ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"]):
        gpus, milli = _whole(row, "num_gpu"), _whole(row, "gpu_milli")
        if gpus and not 0 < milli <= _WHOLE:
            raise row.error("gpu_milli", f"is not from 1 to {_WHOLE}")
        allowed = row.text("gpu_spec").split("|") if row.text("gpu_spec") else kinds
        pods.append(
            Request(
                "",
                dict.fromkeys(allowed if gpus else [NO_GPU], _FOR_GOOD),
                gpus=gpus,
                share_mib=milli if gpus == 1 and milli < _WHOLE else None,
                cpus=_whole(row, "cpu_milli"),
                memory_mib=_whole(row, "memory_mib"),
                start_by=0,
            )
        )
    if not any(pod.gpus for pod in pods):
        raise InputError(f"{path.name} has no pod that asks for a GPU.")
    return pods


def pack(
    nodes: Sequence[Host], pods: Sequence[Request], load: float, seed: int, policy: str, progress: Progress
) -> Figures:
    """Like the live service, the policy knows only the pods that have come so far."""
    capacity = _WHOLE * sum(len(node.gpus) for node in nodes)
    arrivals = _arrivals(pods, load * capacity, random.Random(seed))
    recent: deque[Shape] = deque(maxlen=Mix.RECENT_TASKS)
    fleet, placed = Fleet(map(Calendar.of, nodes), POLICIES[policy](recent)), []
    for number, pod in enumerate(arrivals, 1):
        if booking := scheduler.place(replace(pod, task=str(number)), fleet, 0):
            fleet.book(booking)
            placed.append(pod)
        recent.append(Shape(pod.gpus, pod.share_mib, pod.cpus, pod.memory_mib or 0))
        if Mix.is_due(number):
            fleet.mix = POLICIES[policy](recent)
        progress(number / len(arrivals))
    return {
        "gpu_allocated": sum(map(_demand, placed)) / capacity,
        "cpu_allocated": share(sum(pod.cpus for pod in placed), sum(node.cpus for node in nodes)),
        "pods": len(arrivals),
        "pods_placed": len(placed),
    }


def _arrivals(pods: Sequence[Request], demand: float, rng: random.Random) -> list[Request]:
    """The list in random order, cut down or topped up by sampling until it asks for `demand`."""
    supply, arrivals, asked = rng.sample(list(pods), len(pods)), list[Request](), 0
    while asked < demand:
        if len(arrivals) == MAX_PODS:
            raise InputError(f"That load would take more than {MAX_PODS:,} pods.")
        arrivals.append(supply.pop() if supply else rng.choice(pods))
        asked += _demand(arrivals[-1])
    rng.shuffle(arrivals)
    return arrivals


def _demand(pod: Request) -> int:
    return pod.share_mib or pod.gpus * _WHOLE


def _whole(row: Row, column: str) -> int:
    row.required(column)
    return row.count(column) or 0
