"""Real GPUs, through NVML. Any call may fail on any card, so a failure costs one field or one card, never the rest."""

import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import psutil
import pynvml
from msgspec.structs import replace

from gputide.agent.gpus import xids
from gputide.core.protocol import GpuProcess, GpuReport

_MIB = 2**20
_MAX_TEXT = 200
_MAX_EVENTS = 100
# These belong to a desktop session, although they hold a CUDA context and so are listed as compute processes.
_DESKTOP_PROGRAMS = {"gnome-remote-desktop-daemon"}


class Nvml:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._known: dict[int, GpuReport] = {}
        self._faults: dict[str, str] = {}
        self._watched: set[str] = set()
        self._events = _ask(pynvml.nvmlEventSetCreate)

    def read(self) -> list[GpuReport]:
        self._note_faults()
        return [card for index in range(pynvml.nvmlDeviceGetCount()) if (card := self._card(index))]

    def _card(self, index: int) -> GpuReport | None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = _text(pynvml.nvmlDeviceGetUUID(handle))
        except pynvml.NVMLError as error:
            # A lost card does not even give its UUID, so only an earlier sample can say which one it is.
            known = self._known.get(index)
            fault = f"It does not answer: {error}."
            return known and GpuReport(known.uuid, index, known.model, known.memory_mib, fault=fault)
        if index not in self._known:
            self._watch_for_xids(handle, uuid)
        card = replace(_readings(handle, uuid, index), reports_xids=uuid in self._watched)
        self._known[index] = card
        if (_ask(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return replace(card, fault="It is in MIG mode, and gputide lends only whole cards.")
        return replace(card, fault=self._faults.get(uuid, ""))

    def _watch_for_xids(self, handle: Any, uuid: str) -> None:
        if self._events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
                self._watched.add(uuid)

    def _note_faults(self) -> None:
        for _ in range(_MAX_EVENTS):
            if not (event := self._events and _ask(pynvml.nvmlEventSetWait_v2, self._events, 0)):
                return
            fault = xids.fault(event.eventData)
            uuid = _ask(pynvml.nvmlDeviceGetUUID, event.device)
            if fault and uuid:
                self._faults[_text(uuid)] = fault


def _readings(handle: Any, uuid: str, index: int) -> GpuReport:
    # Version 1 counts the driver's own reserve as used, so an idle card would not read as empty.
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    has_no_memory_of_its_own = memory is None and _is_unsupported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    is_numa_node = _ask_any(["nvmlDeviceGetNumaNodeId"], handle) is not None
    total_bytes = memory.total if memory else None
    if has_no_memory_of_its_own:  # a DGX Spark, for example
        total_bytes = psutil.virtual_memory().total
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    return GpuReport(
        uuid=uuid,
        index=index,
        model=_text(_ask(pynvml.nvmlDeviceGetName, handle) or "Unknown NVIDIA GPU"),
        driver=_text(_ask(pynvml.nvmlSystemGetDriverVersion) or ""),
        minor=_ask(pynvml.nvmlDeviceGetMinorNumber, handle),
        memory_mib=total_bytes // _MIB if total_bytes else None,
        memory_used_mib=memory.used // _MIB if memory else None,
        utilisation_percent=rates.gpu if rates else None,
        power_watts=None if milliwatts is None else milliwatts / 1000,
        temperature_celsius=_temperature(handle),
        processes=_processes(handle),
        tflops=_tflops(handle),
        compute_capability=_compute_capability(handle),
        shares_host_memory=is_numa_node or has_no_memory_of_its_own,
    )


def _compute_capability(handle: Any) -> float | None:
    version = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return float(f"{version[0]}.{version[1]}") if version else None


def _tflops(handle: Any) -> float | None:
    """Each core does a multiplication and an addition in every cycle."""
    cores = _ask(pynvml.nvmlDeviceGetNumGpuCores, handle)
    megahertz = _ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM)
    return 2 * cores * megahertz / 1e6 if cores and megahertz else None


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
    return GpuProcess(entry.pid, memory_mib, name, user, compute and name not in _DESKTOP_PROGRAMS)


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


def _is_unsupported(call: Callable[..., Any], *arguments: Any) -> bool:
    """Whether the card has no such reading at all, as against failing to give it now or to this user."""
    try:
        call(*arguments)
    except pynvml.NVMLError as error:
        return bool(error.value == pynvml.NVML_ERROR_NOT_SUPPORTED)
    return False


def _text(value: str | bytes) -> str:
    encoded = value if isinstance(value, bytes) else value.encode(errors="replace")
    return encoded.decode(errors="replace")[:_MAX_TEXT]


def main() -> None:
    """Answer each line of input with a line of JSON: the cards, or what is wrong. See `sampler`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends with the agent, when its input closes
    nvml = None
    for _ in sys.stdin.buffer:
        try:
            nvml = nvml or Nvml()
            answer: object = nvml.read()
        except pynvml.NVMLError as error:
            was_upgraded = error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
            advice = " It has been upgraded, so reboot the host." if was_upgraded else ""
            answer = f"The NVIDIA driver cannot be used: {error}.{advice}"
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
