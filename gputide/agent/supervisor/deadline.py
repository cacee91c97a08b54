"""When a task must stop. Its supervisor and the watchdog over that supervisor both go by this."""

from contextlib import suppress

from gputide.agent.state.state_files import AttemptFolder, StoredGrant


class Deadline:
    """When the task must stop, by its newest grant and by the host's own early stop. Times are the server's."""

    def __init__(self, folder: AttemptFolder, stored_grant: StoredGrant) -> None:
        self._folder = folder
        self._stored_grant = stored_grant
        self._early_stop = folder.read_early_stop()
        self.first_grace_seconds = stored_grant.grant.grace_seconds
        self.started_at = self.now()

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

    def early_stop_reason(self) -> str:
        """Return why the host itself has brought the stop forward, or an empty string if it has not."""
        return self._early_stop.reason if self._early_stop.stop_by <= self.stop_at() else ""

    def is_aborted(self) -> bool:
        return not self._folder.permit_file.exists()

    def has_passed(self) -> bool:
        return self.now() >= self.stop_at()

    def stop_at(self) -> float:
        """Return when SIGTERM is due."""
        grant = self._stored_grant.grant
        return min(self.started_at + grant.run_seconds, grant.stop_by, self._early_stop.stop_by)

    def kill_at(self, stopped_at: float) -> float:
        """Return when SIGKILL is due."""
        grant = self._stored_grant.grant
        return min(stopped_at + grant.grace_seconds, grant.kill_by, self._early_stop.kill_by)
