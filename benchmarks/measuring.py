"""Percentiles and peak memory, which several benchmarks report."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

BYTES_PER_MB = 10**6

# Linux resets a process's peak resident memory when this value is written to its clear_refs file.
_RESET_PEAK_MEMORY = "5"


def percentile(values: Sequence[float], share: float) -> float:
    """Return the smallest value that at least this share of the values do not exceed."""
    rank = math.ceil(share * len(values))
    return sorted(values)[rank - 1]


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text(_RESET_PEAK_MEMORY)


def peak_memory_by_pid(process: psutil.Process) -> Counter[int]:
    """Return the peak resident bytes of a process and of each of its descendants.

    The figures are the kernel's high-water marks, which miss no peak, as sampling would.
    """
    peaks: Counter[int] = Counter()
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            # A process that has just ended has no status file, or one without this field.
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{member.pid}/status").read_text()
                after_label = status.split("VmHWM:")[1]
                peak_kib = int(after_label.split()[0])
                peaks[member.pid] = peak_kib * 1024
    return peaks
