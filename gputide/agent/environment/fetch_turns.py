"""Taking turns, so that only one of the attempts that want the same files fetches them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ABORT_CHECK_SECONDS = 0.25


@contextmanager
def turn_to_fetch(lock: threading.Lock, abort_check: Callable[[], None]) -> Iterator[None]:
    """Hold the lock. `abort_check` ends the wait for it by raising an error."""
    while not lock.acquire(timeout=_ABORT_CHECK_SECONDS):
        abort_check()
    try:
        yield
    finally:
        lock.release()
