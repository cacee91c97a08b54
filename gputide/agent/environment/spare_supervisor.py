"""Keeping one supervisor loaded for a while after a task, since an array or a person at a terminal soon sends another.

Loading a supervisor is half of the time that a start takes. The spare is not kept for good, because it would add a
third to the memory of an idle agent.
"""

import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from gputide.agent.environment.isolation import Isolation
from gputide.agent.state.state_files import AttemptFolder

FOLDER_NAME = "gputide-spare"
KEPT_SECONDS = 60


class SpareSupervisor:
    def __init__(self, isolation: Isolation, state_dir: Path, kept_seconds: float = KEPT_SECONDS) -> None:
        self._isolation = isolation
        self._kept_seconds = kept_seconds
        self._folder = AttemptFolder(state_dir / FOLDER_NAME)
        self._lock = threading.Lock()
        self._process: subprocess.Popen | None = None
        self._timer: threading.Timer | None = None

    def keep_loaded(self) -> None:
        """Load a spare if there is none, and restart its time. If that fails, the next task loads its own."""
        with self._lock, suppress(OSError):
            if self._process is None:
                self._folder.path.mkdir(exist_ok=True)
                self._process = self._isolation.load_supervisor(self._folder)
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(self._kept_seconds, self._dismiss)
            self._timer.daemon = True
            self._timer.start()

    def take(self, isolation: Isolation, folder: AttemptFolder) -> subprocess.Popen | None:
        """Hand over the spare as if `isolation.load_supervisor(folder)` had started it, or return None."""
        if isolation is not self._isolation:
            return None
        with self._lock, suppress(OSError):
            process = self._process
            if process and process.poll() is None:
                self._folder.supervisor_log.replace(folder.supervisor_log)
                self._folder.next_lock_file.replace(folder.next_lock_file)
                self._process = None
                return process
        self._dismiss()
        return None

    def _dismiss(self) -> None:
        with self._lock:
            process = self._process
            self._process = None
        if process:
            process.communicate()  # Closing its input makes it exit.
