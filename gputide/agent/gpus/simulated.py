"""Cards that are not there. Only the cards are faked: tasks are real processes."""

import random
import re
import uuid
from collections.abc import Collection

from gputide.core.errors import InputError, shown
from gputide.core.gpus import is_model
from gputide.core.protocol import GpuReport

_MAX_CARDS = 64
_DEFAULT_MIB = 24576
_MEMORY_MIB = {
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


def parse_cards(spec: str) -> list[tuple[str, int]]:
    """Read `2xRTX 4090, 1xA100 40GB` as a model and its MiB for each card."""
    cards: list[tuple[str, int]] = []
    for part in spec.split(","):
        match = re.fullmatch(r"(?:([1-9]\d{0,3})\s*[x*]\s*)?([a-z][\w .-]{0,80})", part.strip(), re.IGNORECASE)
        if not match:
            raise InputError(f"{shown(part)} does not describe GPUs. Write it like '2xRTX 4090' or '1xA100 40GB'.")
        model = match[2]
        size = re.search(r"\b(\d{1,4})\s*Gi?B\b", model, re.IGNORECASE)
        known = next((mib for name, mib in _MEMORY_MIB.items() if is_model(model, name)), _DEFAULT_MIB)
        cards += [(model, int(size[1]) * 1024 if size else known)] * int(match[1] or 1)
    if len(cards) > _MAX_CARDS:
        raise InputError(f"At most {_MAX_CARDS} GPUs can be simulated on a host.")
    return cards


class SimulatedGpus:
    def __init__(self, cards: list[tuple[str, int]], host_id: str, working: Collection[str]) -> None:
        """`working` is a live view of the UUIDs that tasks hold."""
        self._cards, self._host_id, self._working = cards, host_id, working

    def read(self) -> list[GpuReport]:
        return [self._card(index, model, memory_mib) for index, (model, memory_mib) in enumerate(self._cards)]

    def _card(self, index: int, model: str, memory_mib: int) -> GpuReport:
        name = f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self._host_id}/{index}/{model}')}"
        load = random.uniform(0.85, 1) if name in self._working else 0
        return GpuReport(
            uuid=name,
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
