"""When a task must stop. Its supervisor and the watchdog over that supervisor both go by this."""

from contextlib import suppress

from gputide.agent.state.state_files import AttemptFolder, StoredGrant
from gputide.core.protocol import Grant

# A supervisor on a busy host is late now and then. It still tries a pause while this share of the time is left.
_LEAST_SHARE_OF_PAUSE_TIME = 0.5


class Deadline:
    """When the task must stop, by its newest grant and by the host's own early stop. Times are the server's."""

    def __init__(self, folder: AttemptFolder, stored_grant: StoredGrant) -> None:
        self._folder = folder
        self._stored_grant = stored_grant
        self._early_stop = folder.read_early_stop()
        self.first_grace_seconds = stored_grant.grant.grace_seconds
        self.started_at = self.now()

    @property
    def grant(self) -> Grant:
        return self._stored_grant.grant

    def now(self) -> float:
        return self._stored_grant.server_time()

    def refresh(self) -> None:
        """Read the files again. An older grant is ignored, and so is a later early stop."""
        with suppress(OSError):
            stored_grant = self._folder.read_grant()
            if stored_grant and stored_grant.grant.number >= self._stored_grant.grant.number:
                self._stored_grant = stored_grant
            early_stop = self._folder.read_early_stop()
            if early_stop.kill_by < self._early_stop.kill_by:
                self._early_stop = early_stop

    def begin_next_piece(self) -> None:
        """Take up a paused task's next grant. The early stop of its last piece no longer counts."""
        self._early_stop = self._folder.read_early_stop()
        self.refresh()
        self.started_at = self.now()

    def early_stop_reason(self) -> str:
        """Return why the host itself has brought the stop forward, or an empty string if it has not."""
        return self._early_stop.reason if self._early_stop.stop_by <= self.stop_at() else ""

    def is_aborted(self) -> bool:
        return not self._folder.permit_file.exists()

    def has_passed(self) -> bool:
        return self.now() >= self.stop_at()

    def stop_at(self) -> float:
        """Return when SIGTERM is due."""
        grant = self.grant
        return min(self.started_at + grant.run_seconds, grant.stop_by, self._early_stop.stop_by)

    def kill_at(self, stopped_at: float) -> float:
        """Return when SIGKILL is due."""
        return min(stopped_at + self.grant.grace_seconds, self._kill_by())

    def is_pause_due(self) -> bool:
        """A pause begins at the stop, or sooner if its time and the grace would otherwise not both fit."""
        now = self.now()
        latest_beginning = self.latest_end_of_pause() - self.grant.pause_seconds
        beginning = min(self.stop_at(), latest_beginning)
        if self.grant.is_last and beginning >= self.started_at + self.grant.run_seconds:
            return False
        return now >= beginning and self.has_time_to_pause(since=now)

    def has_time_to_pause(self, *, since: float) -> bool:
        if not self._early_stop.allows_pause:
            return False
        least_seconds = _LEAST_SHARE_OF_PAUSE_TIME * self.grant.pause_seconds
        return 0 < least_seconds <= self.latest_end_of_pause() - since

    def latest_end_of_pause(self) -> float:
        return self._kill_by() - self.grant.grace_seconds

    def _kill_by(self) -> float:
        return min(self.grant.kill_by, self._early_stop.kill_by)
