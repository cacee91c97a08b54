"""Telling waiting requests that something has changed.

A wake-up carries no data, and one that is lost costs only time: every wait ends by itself. It is delivered within
this process, and in production through Redis to every other web server too.
"""

import asyncio
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

import redis
from django.conf import settings

logger = logging.getLogger(__name__)

_REDIS_CHANNEL = "gputide.wake"
_REMEMBERED_CHANNELS = 10_000
_RELAY_POLL_SECONDS = 10
_RECONNECT_SECONDS = 1

_lock = threading.Lock()
# A wake-up may come between a view's answer and the start of its wait, so the latest ones are remembered.
_woken_at: OrderedDict[str, float] = OrderedDict()
_waiters: dict[str, set[Callable[[], object]]] = {}


def publish(names: Collection[str]) -> None:
    """Wake the requests that are waiting on these channels."""
    if settings.EMBEDDED:
        _deliver(names)
        return
    try:
        _redis().publish(_REDIS_CHANNEL, " ".join(names))
    except redis.RedisError as error:
        logger.warning("Redis is unreachable (%s). Wake-ups reach only this process.", error)
        _deliver(names)


async def wait(channel: str, *, since: float, until: float) -> bool:
    """Wait until `channel` has been woken after `since`, and return whether it was by `until`.

    Both times are `time.monotonic()` readings.
    """
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake() -> None:
        loop.call_soon_threadsafe(woken.set)

    with _lock:
        if _woken_at.get(channel, 0) >= since:
            return True
        _waiters.setdefault(channel, set()).add(wake)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(woken.wait(), until - time.monotonic())
        return woken.is_set()
    finally:
        with _lock:
            _waiters[channel].discard(wake)
            if not _waiters[channel]:
                del _waiters[channel]


def relay_forever() -> None:
    """Deliver what other processes publish. A production web server runs this in a thread."""
    while True:
        try:
            with _redis().pubsub(ignore_subscribe_messages=True) as subscription:
                subscription.subscribe(_REDIS_CHANNEL)
                while True:
                    if message := subscription.get_message(timeout=_RELAY_POLL_SECONDS):
                        _deliver(message["data"].decode().split())
        except redis.RedisError:
            time.sleep(_RECONNECT_SECONDS)


def _deliver(names: Collection[str]) -> None:
    with _lock:
        for channel in names:
            _woken_at[channel] = time.monotonic()
            _woken_at.move_to_end(channel)
            if len(_woken_at) > _REMEMBERED_CHANNELS:
                _woken_at.popitem(last=False)
            for wake in _waiters.get(channel, ()):
                wake()


@cache
def _redis() -> redis.Redis:
    return redis.Redis.from_url(
        settings.BROKER_URL, socket_connect_timeout=1, socket_timeout=2, health_check_interval=30, retry=None
    )
