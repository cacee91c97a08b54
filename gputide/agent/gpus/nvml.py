"""Reading real GPUs through NVML.

Any call may fail on any GPU, so a failure loses one field or one GPU, and never the rest of a reading.
"""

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

_BYTES_PER_MIB = 2**20
_MAX_TEXT_CHARACTERS = 200
_MAX_EVENTS_PER_READING = 100
# These belong to a desktop session, although they hold a CUDA context and so are listed as compute processes.
_DESKTOP_PROGRAMS = {"gnome-remote-desktop-daemon"}


class Nvml:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._last_reading_by_index: dict[int, GpuReport] = {}
        self._fault_by_uuid: dict[str, str] = {}
        self._watched_uuids: set[str] = set()
        self._event_set = _try_call(pynvml.nvmlEventSetCreate)

    def read(self) -> list[GpuReport]:
        self._record_faults()
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            if gpu := self._read_gpu(index):
                gpus.append(gpu)
        return gpus

    def _read_gpu(self, index: int) -> GpuReport | None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = _to_text(pynvml.nvmlDeviceGetUUID(handle))
        except pynvml.NVMLError as error:
            return self._report_lost_gpu(index, error)
        if index not in self._last_reading_by_index:
            self._watch_for_xids(handle, uuid)
        gpu = replace(_read_fields(handle, uuid, index), reports_xids=uuid in self._watched_uuids)
        self._last_reading_by_index[index] = gpu
        if _is_in_mig_mode(handle):
            return replace(gpu, fault="It is in MIG mode, and gputide lends only whole cards.")
        return replace(gpu, fault=self._fault_by_uuid.get(uuid, ""))

    def _report_lost_gpu(self, index: int, error: Exception) -> GpuReport | None:
        """Report a GPU that does not even give its UUID. Only an earlier reading can say which one it is."""
        earlier = self._last_reading_by_index.get(index)
        if earlier is None:
            return None
        fault = f"It does not answer: {error}."
        return GpuReport(
            uuid=earlier.uuid, index=index, model=earlier.model, memory_mib=earlier.memory_mib, fault=fault
        )

    def _watch_for_xids(self, handle: Any, uuid: str) -> None:
        if self._event_set:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._event_set)
                self._watched_uuids.add(uuid)

    def _record_faults(self) -> None:
        """Read the Xid events that have arrived, and remember those that make a GPU unfit to lend."""
        if not self._event_set:
            return
        for _ in range(_MAX_EVENTS_PER_READING):
            event = _try_call(pynvml.nvmlEventSetWait_v2, self._event_set, 0)
            if not event:
                return
            fault = xids.describe_fault(event.eventData)
            uuid = _try_call(pynvml.nvmlDeviceGetUUID, event.device)
            if fault and uuid:
                self._fault_by_uuid[_to_text(uuid)] = fault


def _is_in_mig_mode(handle: Any) -> bool:
    modes = _try_call(pynvml.nvmlDeviceGetMigMode, handle)
    if not modes:
        return False
    current_mode = modes[0]
    return bool(current_mode == pynvml.NVML_DEVICE_MIG_ENABLE)


def _read_fields(handle: Any, uuid: str, index: int) -> GpuReport:
    # Version 1 counts the driver's own reserve as used, so an idle GPU would not read as empty.
    memory = _try_call(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _try_call(pynvml.nvmlDeviceGetMemoryInfo, handle)
    has_no_memory_of_its_own = memory is None and _is_unsupported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    is_numa_node = _try_versions(["nvmlDeviceGetNumaNodeId"], handle) is not None
    total_bytes = memory.total if memory else None
    if has_no_memory_of_its_own:  # A DGX Spark has none, for example.
        total_bytes = psutil.virtual_memory().total
    rates = _try_call(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _try_call(pynvml.nvmlDeviceGetPowerUsage, handle)
    return GpuReport(
        uuid=uuid,
        index=index,
        model=_to_text(_try_call(pynvml.nvmlDeviceGetName, handle) or "Unknown NVIDIA GPU"),
        driver=_to_text(_try_call(pynvml.nvmlSystemGetDriverVersion) or ""),
        minor=_try_call(pynvml.nvmlDeviceGetMinorNumber, handle),
        memory_mib=total_bytes // _BYTES_PER_MIB if total_bytes else None,
        memory_used_mib=memory.used // _BYTES_PER_MIB if memory else None,
        utilisation_percent=rates.gpu if rates else None,
        power_watts=None if milliwatts is None else milliwatts / 1000,
        temperature_celsius=_read_temperature(handle),
        processes=_read_processes(handle),
        tflops=_read_tflops(handle),
        compute_capability=_read_compute_capability(handle),
        shares_host_memory=is_numa_node or has_no_memory_of_its_own,
    )


def _read_compute_capability(handle: Any) -> float | None:
    version = _try_call(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return float(f"{version[0]}.{version[1]}") if version else None


def _read_tflops(handle: Any) -> float | None:
    """Return the peak speed. Each core does a multiplication and an addition in every cycle."""
    cores = _try_call(pynvml.nvmlDeviceGetNumGpuCores, handle)
    megahertz = _try_call(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM)
    return 2 * cores * megahertz / 1e6 if cores and megahertz else None


def _read_temperature(handle: Any) -> int | None:
    degrees = _try_versions(
        ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"), handle, pynvml.NVML_TEMPERATURE_GPU
    )
    return None if degrees is None else max(0, int(degrees))


def _read_processes(handle: Any) -> list[GpuProcess] | None:
    compute_entries = _list_process_entries(handle, "Compute")
    graphics_entries = _list_process_entries(handle, "Graphics")
    if compute_entries is None:
        return None
    by_pid = {entry.pid: _describe_process(entry, compute=False) for entry in graphics_entries or []}
    by_pid |= {entry.pid: _describe_process(entry, compute=True) for entry in compute_entries}
    return list(by_pid.values())


def _list_process_entries(handle: Any, kind: str) -> Any:
    return _try_versions([f"nvmlDeviceGet{kind}RunningProcesses_v3", f"nvmlDeviceGet{kind}RunningProcesses_v2"], handle)


def _describe_process(entry: Any, *, compute: bool) -> GpuProcess:
    name = ""
    user = ""
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(entry.pid)
        program_name = process.name()
        user = _to_text(process.username())
        name = _to_text(program_name)
    memory_mib = None if entry.usedGpuMemory is None else entry.usedGpuMemory // _BYTES_PER_MIB
    counts_as_compute = compute and name not in _DESKTOP_PROGRAMS
    return GpuProcess(pid=entry.pid, memory_mib=memory_mib, name=name, user=user, compute=counts_as_compute)


def _try_versions(function_names: Sequence[str], *arguments: Any) -> Any:
    """Try the versions of a call, newest first, since an old driver or binding lacks the new ones."""
    for name in function_names:
        if hasattr(pynvml, name):
            answer = _try_call(getattr(pynvml, name), *arguments)
            if answer is not None:
                return answer
    return None


def _try_call(call: Callable[..., Any], *arguments: Any) -> Any:
    """Return the answer to an NVML call, or None if it fails."""
    try:
        return call(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None
    except UnicodeDecodeError:  # Some WSL drivers return a name that is not text.
        return None


def _is_unsupported(call: Callable[..., Any], *arguments: Any) -> bool:
    """Return whether the GPU has no such reading at all, rather than failing to give it now or to this user."""
    try:
        call(*arguments)
    except pynvml.NVMLError as error:
        return bool(error.value == pynvml.NVML_ERROR_NOT_SUPPORTED)
    return False


def _to_text(value: str | bytes) -> str:
    encoded = value if isinstance(value, bytes) else value.encode(errors="replace")
    return encoded.decode(errors="replace")[:_MAX_TEXT_CHARACTERS]


def main() -> None:
    """Answer each line of input with a line of JSON: the GPUs, or what is wrong. `Sampler` runs this."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # This process ends with the agent, when its input closes.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the agent ends during a reading, there is nothing to report.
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
