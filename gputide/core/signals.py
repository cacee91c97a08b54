"""The signal with which a task asks to be warned of a stop."""

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_duration

# Linux's numbers, since those of a borrower's laptop may differ.
SIGNALS = {"HUP": 1, "INT": 2, "QUIT": 3, "USR1": 10, "USR2": 12, "ALRM": 14, "TERM": 15, "URG": 23, "XCPU": 24}
DEFAULT_LEAD_SECONDS, MAX_LEAD_SECONDS = 60, 65535


def signal_name(text: str) -> str:
    """Read `USR1`, `sigusr1` or `10`."""
    wanted = text.strip().upper().removeprefix("SIG")
    if name := next((name for name, number in SIGNALS.items() if wanted in (name, str(number))), None):
        return name
    raise InputError(f"{shown(text)} is not a signal that can warn a task. Use one of {', '.join(SIGNALS)}.")


def parse_signal(text: str) -> tuple[str, int]:
    """Read `[B:]NAME[@LEAD]`, as Slurm does: a bare lead is seconds. Its `B:` and `R:` change nothing here."""
    prefix, _, rest = text.partition(":")
    name, has_lead, lead = (rest if prefix.upper() in ("B", "R", "BR", "RB") else text).partition("@")
    if not has_lead:
        return signal_name(name), DEFAULT_LEAD_SECONDS
    return signal_name(name), int(lead) if lead.isdecimal() and len(lead) < 10 else parse_duration(lead)
