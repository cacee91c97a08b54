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

_MAX_GPUS_PER_NODE = 256
# The lists count thousandths of a GPU, which stand in for its MiB.
_MILLI_PER_GPU = 1000
# The clock stands still, so a booking of any length never ends.
_ANY_RUN_TIME = RunTime(HOUR, HOUR)


class _BestFit(Mix):
    """Prefers the fullest host that has room, and on it the fullest card."""

    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        # A choice is only compared field by field, so its first three fields can hold this policy's own sort key.
        free_gpus = room.whole_gpus + sum(room.remnants_mib) / room.card_mib
        free_on_card_mib = remnant_mib or room.card_mib
        return Choice(free_gpus, room.cpus, free_on_card_mib, remnant_mib)


class _Random(Mix):
    """Prefers an arbitrary place, but the same one in every run."""

    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        # None is left out, because its hash can differ between processes.
        amounts = [amount for amount in need if amount]
        return Choice(hash((*amounts, room, remnant_mib)), 0, 0, remnant_mib)


POLICIES: dict[str, Callable[[Sequence[Shape]], Mix]] = {
    "default": Mix.of,
    "best-fit": _BestFit.of,
    "random": _Random.of,
}


def read_nodes(path: Path) -> list[Host]:
    rows = read_rows(path, ["cpu_milli", "memory_mib", "gpu"])
    nodes = [_read_node(number, row) for number, row in enumerate(rows)]
    if not any(node.gpus for node in nodes):
        raise InputError(f"{path.name} has no node with a GPU.")
    return nodes


def read_pods(path: Path, nodes: Sequence[Host]) -> list[Request]:
    all_kinds: set[str] = set()
    for node in nodes:
        all_kinds.update(node.kinds)
    rows = read_rows(path, ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"])
    pods = [_read_pod(row, sorted(all_kinds)) for row in rows]
    if not any(pod.gpus for pod in pods):
        raise InputError(f"{path.name} has no pod that asks for a GPU.")
    return pods


def pack(
    nodes: Sequence[Host], pods: Sequence[Request], load: float, seed: int, policy: str, progress: Progress
) -> Figures:
    """Place pods one by one. Like the live service, the policy knows only the pods that have come so far."""
    capacity_milli = _MILLI_PER_GPU * sum(len(node.gpus) for node in nodes)
    arrivals = _draw_arrivals(pods, load * capacity_milli, random.Random(seed))
    make_mix = POLICIES[policy]
    recent_shapes: deque[Shape] = deque(maxlen=Mix.RECENT_TASKS)
    fleet = Fleet(map(Calendar.of, nodes), make_mix(recent_shapes))
    placed = []
    for number, pod in enumerate(arrivals, start=1):
        if booking := scheduler.place(replace(pod, task=str(number)), fleet, now=0):
            fleet.book(booking)
            placed.append(pod)
        recent_shapes.append(Shape(pod.gpus, pod.share_mib, pod.cpus, pod.memory_mib or 0))
        if Mix.is_due(number):
            fleet.mix = make_mix(recent_shapes)
        progress(number / len(arrivals))
    return {
        "gpu_allocated": sum(_gpu_milli(pod) for pod in placed) / capacity_milli,
        "cpu_allocated": share(sum(pod.cpus for pod in placed), sum(node.cpus for node in nodes)),
        "pods": len(arrivals),
        "pods_placed": len(placed),
    }


def _read_node(number: int, row: Row) -> Host:
    gpu_count = _required_count(row, "gpu")
    if gpu_count > _MAX_GPUS_PER_NODE:
        raise row.error("gpu", f"is more than {_MAX_GPUS_PER_NODE}")
    gpus = tuple(Gpu(str(index), row.text("model") or "GPU", _MILLI_PER_GPU, ALWAYS) for index in range(gpu_count))
    return Host(
        id=str(number),
        cpus=_required_count(row, "cpu_milli"),
        memory_mib=_required_count(row, "memory_mib"),
        gpus=gpus,
    )


def _read_pod(row: Row, all_kinds: list[str]) -> Request:
    gpu_count = _required_count(row, "num_gpu")
    gpu_milli = _required_count(row, "gpu_milli")
    if gpu_count and not 0 < gpu_milli <= _MILLI_PER_GPU:
        raise row.error("gpu_milli", f"is not from 1 to {_MILLI_PER_GPU}")
    gpu_spec = row.text("gpu_spec")
    if not gpu_count:
        kinds = [NO_GPU]
    elif gpu_spec:
        kinds = gpu_spec.split("|")
    else:
        kinds = all_kinds
    is_share = gpu_count == 1 and gpu_milli < _MILLI_PER_GPU
    return Request(
        task="",
        run_times=dict.fromkeys(kinds, _ANY_RUN_TIME),
        gpus=gpu_count,
        share_mib=gpu_milli if is_share else None,
        cpus=_required_count(row, "cpu_milli"),
        memory_mib=_required_count(row, "memory_mib"),
        start_by=0,
    )


def _draw_arrivals(pods: Sequence[Request], wanted_milli: float, rng: random.Random) -> list[Request]:
    """Return the pods in random order, cut down or topped up by sampling until they ask for `wanted_milli`."""
    unused = rng.sample(list(pods), len(pods))
    arrivals: list[Request] = []
    asked_milli = 0
    while asked_milli < wanted_milli:
        if len(arrivals) == MAX_PODS:
            raise InputError(f"That load would take more than {MAX_PODS:,} pods.")
        pod = unused.pop() if unused else rng.choice(pods)
        arrivals.append(pod)
        asked_milli += _gpu_milli(pod)
    rng.shuffle(arrivals)
    return arrivals


def _gpu_milli(pod: Request) -> int:
    return pod.share_mib or pod.gpus * _MILLI_PER_GPU


def _required_count(row: Row, column: str) -> int:
    row.required(column)  # This raises if the cell is blank.
    return row.count(column) or 0
