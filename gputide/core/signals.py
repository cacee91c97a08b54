"""The signal with which a task asks to be warned of a stop."""

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_duration

# These are Linux's numbers. The `signal` module would give those of the borrower's laptop, which may differ.
SIGNALS = {"HUP": 1, "INT": 2, "QUIT": 3, "USR1": 10, "USR2": 12, "ALRM": 14, "TERM": 15, "URG": 23, "XCPU": 24}
DEFAULT_LEAD_SECONDS = 60
MAX_LEAD_SECONDS = 65535

_SLURM_PREFIXES = ("B", "R", "BR", "RB")
_MAX_LEAD_DIGITS = 9


def signal_name(text: str) -> str:
    """Return the name of a signal that is written like `USR1`, `sigusr1` or `10`."""
    spelling = text.strip().upper().removeprefix("SIG")
    for name, number in SIGNALS.items():
        if spelling in (name, str(number)):
            return name
    raise InputError(f"{shown(text)} is not a signal that can warn a task. Use one of {', '.join(SIGNALS)}.")


def parse_signal(text: str) -> tuple[str, int]:
    """Read Slurm's `[B:]NAME[@LEAD]` as a name and the seconds by which the signal comes before the stop.

    A bare lead is seconds. The prefixes `B:` and `R:` change nothing here.
    """
    prefix, _, after_prefix = text.partition(":")
    if prefix.upper() in _SLURM_PREFIXES:
        text = after_prefix
    spelling, has_lead, lead = text.partition("@")
    name = signal_name(spelling)
    if not has_lead:
        return name, DEFAULT_LEAD_SECONDS
    if lead.isdecimal() and len(lead) <= _MAX_LEAD_DIGITS:
        return name, int(lead)
    return name, parse_duration(lead)
