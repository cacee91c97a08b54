"""Reporting how far a transfer has got, and deciding how long to keep trying it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gputide.core.errors import GputideError
from gputide.core.http import Unreachable

OnProgress = Callable[[str, int, int], None]
"""A function that is called with the activity, the bytes that are done, and the total bytes."""

_RETRY_SECONDS = 1
_GIVE_UP_AFTER_SECONDS = 300


@dataclass
class Progress:
    on_progress: OnProgress
    activity: str
    total_bytes: int
    done_bytes: int = 0

    def add(self, size_bytes: int) -> None:
        self.done_bytes += size_bytes
        self.on_progress(self.activity, self.done_bytes, self.total_bytes)

    def track(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.add(len(block))
            yield block


class Retries:
    """An upload is tried again until nothing has arrived for five minutes."""

    def __init__(self) -> None:
        self._give_up_at: float | None = None

    def note_success(self) -> None:
        self._give_up_at = None

    def wait_or_give_up(self, error: GputideError) -> None:
        if self._give_up_at is None:
            self._give_up_at = time.monotonic() + _GIVE_UP_AFTER_SECONDS
        elif time.monotonic() > self._give_up_at:
            raise Unreachable(f"{error} What has arrived is kept for a day, so try again.") from None
        time.sleep(_RETRY_SECONDS)
