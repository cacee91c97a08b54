"""Real GPUs, through NVML. Any call may fail on any card, so a failure costs one field or one card, never the rest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil
import pynvml

from gputide.core.errors import GputideError
from gputide.core.protocol import GpuProcess, GpuReport

_MIB = 2**20
_MAX_TEXT = 200


class NoGpus(GputideError):
    pass


class Nvml:
    def __init__(self) -> None:
        self._initialised = False

    def read(self) -> list[GpuReport]:
        try:
            if not self._initialised:
                pynvml.nvmlInit()
                self._initialised = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise NoGpus(f"The NVIDIA driver cannot be used: {error}.") from None
        return [card for index in range(count) if (card := _card(index))]


def _card(index: int) -> GpuReport | None:
    handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
    uuid = handle and _ask(pynvml.nvmlDeviceGetUUID, handle)
    if not uuid:
        return None
    # Version 1 counts the driver's own reserve as used, so an idle card would not read as empty.
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    return GpuReport(
        uuid=_text(uuid),
        index=index,
        model=_text(_ask(pynvml.nvmlDeviceGetName, handle) or "Unknown NVIDIA GPU"),
        minor=_ask(pynvml.nvmlDeviceGetMinorNumber, handle),
        memory_mib=memory.total // _MIB if memory else None,
        memory_used_mib=memory.used // _MIB if memory else None,
        utilisation_percent=rates.gpu if rates else None,
        power_watts=None if milliwatts is None else milliwatts / 1000,
        temperature_celsius=_temperature(handle),
        processes=_processes(handle),
    )


def _temperature(handle: Any) -> int | None:
    degrees = _ask_any(("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"), handle, pynvml.NVML_TEMPERATURE_GPU)
    return None if degrees is None else max(0, int(degrees))


def _processes(handle: Any) -> list[GpuProcess] | None:
    compute, graphics = (
        _ask_any([f"nvmlDeviceGet{kind}RunningProcesses_v{version}" for version in (3, 2)], handle)
        for kind in ("Compute", "Graphics")
    )
    if compute is None:
        return None
    by_pid = {entry.pid: _process(entry, compute=False) for entry in graphics or ()}
    return list((by_pid | {entry.pid: _process(entry, compute=True) for entry in compute}).values())


def _process(entry: Any, *, compute: bool) -> GpuProcess:
    name = user = ""
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(entry.pid)
        name, user = _text(process.name()), _text(process.username())
    memory_mib = None if entry.usedGpuMemory is None else entry.usedGpuMemory // _MIB
    return GpuProcess(entry.pid, memory_mib, name, user, compute)


def _ask_any(names: Sequence[str], *arguments: Any) -> Any:
    """The first answer from a call's versions, newest first: an old driver or binding lacks the new ones."""
    answers = (_ask(getattr(pynvml, name), *arguments) for name in names if hasattr(pynvml, name))
    return next((answer for answer in answers if answer is not None), None)


def _ask(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None
    except UnicodeDecodeError:  # some WSL drivers return a name that is not text
        return None


def _text(value: str | bytes) -> str:
    encoded = value if isinstance(value, bytes) else value.encode(errors="replace")
    return encoded.decode(errors="replace")[:_MAX_TEXT]
