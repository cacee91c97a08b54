"""Finding out whether a supervisor that left no result has crashed, and what it printed."""

from collections.abc import Iterable

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor.masking import Masker

_KEPT_CHARACTERS = 2000
_SIGNS_OF_A_CRASH = ("Traceback (most recent call last)", "Fatal Python error")


class SupervisorCrashed(OSError):
    def __init__(self, output: str) -> None:
        last_line = output.strip().rpartition("\n")[2]
        super().__init__(f"its supervisor crashed: {last_line}")
        self.output = output


def read_supervisor_output(folder: AttemptFolder) -> str:
    try:
        return folder.supervisor_log.read_text(errors="replace")
    except OSError:
        return ""


def shows_a_crash(output: str) -> bool:
    """Return whether a supervisor's output has a traceback. One that is killed, or ends in a reboot, prints none."""
    return any(sign in output for sign in _SIGNS_OF_A_CRASH)


def excerpt_for_owner(output: str, secrets: Iterable[str]) -> str:
    """Return the end of the output, without the task's secrets."""
    masker = Masker(secrets)
    masked = masker.feed(output.encode()) + masker.finish()
    text = masked.decode().replace("\0", "").strip()
    return text[-_KEPT_CHARACTERS:]
