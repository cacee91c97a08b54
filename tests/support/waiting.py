import time
from contextlib import suppress

import psutil


def until(condition, seconds=60, every=0.05):
    """Return the condition's first true value. The limit is generous: it only ends a test that has failed."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still not true after {seconds} s"
        time.sleep(every)
    return value


def processes_with(word):
    """Live processes that have `word` as an argument."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in process.cmdline():
                found.append(process)
    return found
