"""Simulated GPUs. Only the GPUs are faked, and their tasks are real processes."""

import random
import re
import uuid
from collections.abc import Collection

from gputide.core.errors import InputError, shown
from gputide.core.gpus import is_model
from gputide.core.protocol import GpuReport

_GROUP_PATTERN = re.compile(r"(?:(?P<count>[1-9]\d{0,3})\s*[x*]\s*)?(?P<model>[a-z][\w .-]{0,80})", re.IGNORECASE)
_MAX_GPUS = 64
_DEFAULT_MEMORY_MIB = 24576
_MEMORY_MIB_BY_MODEL = {
    "T4": 15360,
    "V100": 32768,
    "A10": 23028,
    "A40": 46068,
    "A100": 81920,
    "L4": 23034,
    "L40S": 46068,
    "H100": 81559,
    "H200": 143771,
    "3060": 12288,
    "3080": 10240,
    "3090": 24576,
    "4070": 12282,
    "4090": 24564,
}


def parse_gpus(spec: str) -> list[tuple[str, int]]:
    """Read a text like `2xRTX 4090, 1xA100 40GB`, and return the model and the memory in MiB of each GPU."""
    gpus = []
    for group in spec.split(","):
        match = _GROUP_PATTERN.fullmatch(group.strip())
        if not match:
            raise InputError(f"{shown(group)} does not describe GPUs. Write it like '2xRTX 4090' or '1xA100 40GB'.")
        model = match["model"]
        memory_mib = _memory_mib_of(model)
        count = int(match["count"] or 1)
        gpus += [(model, memory_mib) for _ in range(count)]
    if len(gpus) > _MAX_GPUS:
        raise InputError(f"At most {_MAX_GPUS} GPUs can be simulated on a host.")
    return gpus


def _memory_mib_of(model: str) -> int:
    if stated_size := re.search(r"\b(\d{1,4})\s*Gi?B\b", model, re.IGNORECASE):
        return int(stated_size[1]) * 1024
    for known_model, memory_mib in _MEMORY_MIB_BY_MODEL.items():
        if is_model(model, known_model):
            return memory_mib
    return _DEFAULT_MEMORY_MIB


class SimulatedGpus:
    def __init__(self, gpus: list[tuple[str, int]], host_id: str, busy_uuids: Collection[str]) -> None:
        """`busy_uuids` is a live view of the GPUs that are assigned to tasks."""
        self._gpus = gpus
        self._host_id = host_id
        self._busy_uuids = busy_uuids

    def read(self) -> list[GpuReport]:
        return [self._read_gpu(index, model, memory_mib) for index, (model, memory_mib) in enumerate(self._gpus)]

    def _read_gpu(self, index: int, model: str, memory_mib: int) -> GpuReport:
        stable_id = uuid.uuid5(uuid.NAMESPACE_OID, f"{self._host_id}/{index}/{model}")
        gpu_uuid = f"GPU-{stable_id}"
        load = random.uniform(0.85, 1) if gpu_uuid in self._busy_uuids else 0
        return GpuReport(
            uuid=gpu_uuid,
            index=index,
            model=model,
            memory_mib=memory_mib,
            simulated=True,
            utilisation_percent=round(100 * load),
            memory_used_mib=memory_mib // 2 if load else 0,
            power_watts=round(20 + 280 * load, 1),
            temperature_celsius=round(32 + 40 * load),
            processes=[],
        )
