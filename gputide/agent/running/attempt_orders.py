"""What the server has last said of one attempt. The agent's main thread writes it, and the attempt's thread waits."""

import threading

from gputide.agent.running.box_filler import Withdrawn
from gputide.core.protocol import Assignment


class AttemptOrders:
    def __init__(self, assignment: Assignment, *, is_current: bool) -> None:
        self.assignment = assignment
        self.is_current = is_current
        """Whether the server still lists this assignment. Nothing starts under one that it does not."""
        self.is_withdrawn = False
        self._has_news = threading.Event()

    def update(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.is_current = True
        self._has_news.set()

    def withdraw(self) -> None:
        self.is_withdrawn = True
        self._has_news.set()

    def wait_for_news(self, timeout_seconds: float) -> None:
        if self._has_news.wait(timeout_seconds):
            self._has_news.clear()

    def raise_if_withdrawn(self) -> None:
        if self.is_withdrawn:
            raise Withdrawn
