"""Sending Celery messages from a thread, so that no request waits for a broker that may be down."""

import logging
import threading
import time
from functools import cache
from math import inf

from celery import Celery
from django.conf import settings

logger = logging.getLogger(__name__)

# The first message for a task is sent at once. In a burst, the rest wait this long and are sent as one.
_PAUSE_BETWEEN_MESSAGES_SECONDS = 0.05
_MESSAGE_EXPIRY_SECONDS = 60


def send(task_name: str, delay_seconds: float = 0) -> None:
    """Have a message sent within the delay. Several that wait for the same task are sent as one."""
    _running_sender().enqueue(task_name, delay_seconds)


class _Sender(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._changed = threading.Condition()
        self._due_at_by_task: dict[str, float] = {}
        self._sent_at_by_task: dict[str, float] = {}

    def enqueue(self, task_name: str, delay_seconds: float) -> None:
        with self._changed:
            end_of_pause = self._sent_at_by_task.get(task_name, -inf) + _PAUSE_BETWEEN_MESSAGES_SECONDS
            due_at = max(time.monotonic() + delay_seconds, end_of_pause)
            if due_at < self._due_at_by_task.get(task_name, inf):
                self._due_at_by_task[task_name] = due_at
                self._changed.notify()

    def run(self) -> None:
        producer = Celery(set_as_current=False, config_source=settings.CELERY, fixups=[])
        while True:
            task_name = self._wait_for_due_task()
            try:
                producer.send_task(task_name, expires=_MESSAGE_EXPIRY_SECONDS, ignore_result=True)
            except Exception as error:
                logger.warning("The broker is unreachable (%s). The next sweep does the work.", error)

    def _wait_for_due_task(self) -> str:
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._due_at_by_task)
                task_name, due_at = min(self._due_at_by_task.items(), key=lambda entry: entry[1])
                now = time.monotonic()
                if due_at <= now:
                    del self._due_at_by_task[task_name]
                    self._sent_at_by_task[task_name] = now
                    return task_name
                self._changed.wait(due_at - now)


@cache
def _running_sender() -> _Sender:
    sender = _Sender()
    sender.start()
    return sender
