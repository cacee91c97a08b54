"""The agent tells the server's time from the time since boot, so this host's own clock may be wrong or be set."""

import time

_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # which goes on through a suspend


def uptime() -> float:
    return time.clock_gettime(_SINCE_BOOT)
