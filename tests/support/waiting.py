"""Waiting for a condition, so that no test has to sleep for a fixed time."""

import time
from contextlib import suppress

import psutil

_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 0.5
_PAUSE_TO_CHECK_RATIO = 10


def until(condition, seconds=60, every=None):
    """Call `condition` until it returns a true value, and return that value.

    The limit of `seconds` is generous, because it only ends a test that has already failed. Unless `every` sets the
    pause between calls, a slow condition is called less often, which leaves the CPU to the processes under test.
    """
    deadline = time.monotonic() + seconds
    while True:
        check_began = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"still not true after {seconds} s"
        time.sleep(every or _pause_after(now - check_began))


def _pause_after(check_seconds):
    pause = max(_PAUSE_TO_CHECK_RATIO * check_seconds, _SHORTEST_PAUSE_SECONDS)
    return min(pause, _LONGEST_PAUSE_SECONDS)


def processes_with(word):
    """Return the live processes that have `word` as an argument."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in process.cmdline():
                processes.append(process)
    return processes


def python_process_with(word):
    """Return a task's own Python process, rather than the sandbox around it, which has the same arguments."""
    pythons = [process for process in processes_with(word) if process.name().startswith("python")]
    return pythons[0]
