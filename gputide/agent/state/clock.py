"""The time since boot. The agent derives the server's time from it, so the host's wall clock may be wrong or jump."""

import time

# Unlike the monotonic clock, the boot clock keeps counting while the host is suspended.
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    return time.clock_gettime(_BOOT_CLOCK)
