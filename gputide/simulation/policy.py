"""What a simulated site asks of the policy that schedules it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Host

if TYPE_CHECKING:
    from gputide.simulation.site import Site


class Policy(ABC):
    """Decides what runs where, through `book`, `unbook` and `lengthen` of its site."""

    resumes = False
    """Whether a resumable task keeps its work when it is stopped."""

    def __init__(self, site: "Site") -> None:
        self.site = site

    @abstractmethod
    def plan(self, *, freed: bool) -> None:
        """Book tasks after a change. `freed` says that there may be room which was not there at the last call."""

    def run_on(self, task: Task) -> None:  # noqa: B027
        """Handle a task that has come to the end of its booking. Unless that is lengthened now, the task is stopped."""

    def attempt_ended(self, attempt: Attempt) -> bool:
        """Handle the end of an attempt, and return whether a task that has not finished goes back into the queue."""
        return attempt.ending is Ending.INTERRUPTED

    def host_changed(self, host: Host) -> None:  # noqa: B027
        """Handle a host that has gone away or come back, without notice."""

    def host_reclaimed(self, host: Host, stop_by: float) -> None:  # noqa: B027
        """Handle a host that its owner has taken back. The site has already stopped and displaced its own tasks."""

    def pause_expired(self, task: Task) -> bool:
        """Handle a task that stood paused for too long and lost its pieces. Return whether it stays in the queue."""
        return True
