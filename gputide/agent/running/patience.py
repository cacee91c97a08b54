"""Trying a request again until the server answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gputide.core.http import Unreachable

T = TypeVar("T")

_MIN_RETRY_SECONDS = 1
_MAX_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Patience:
    abort_check: Callable[[], None]
    """It raises once the attempt is no longer wanted."""
    pause: Callable[[float], None]
    """New orders end the pause, since they show that the server is back."""

    def until_answered(self, call: Callable[[], T]) -> T:
        wait_seconds = _MIN_RETRY_SECONDS
        while True:
            self.abort_check()
            try:
                return call()
            except Unreachable:
                self.pause(wait_seconds)
                wait_seconds = min(2 * wait_seconds, _MAX_RETRY_SECONDS)
