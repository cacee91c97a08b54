"""Reading and writing durations and sizes, in Slurm's spellings with Slurm's meanings and in ordinary ones.

`parse_*` reads what people type, `spell_*` writes what they could type, and `describe_*` writes words for them to read.
"""

import math
import re
from decimal import Decimal

from gputide.core.errors import InputError, shown

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_SLURM_DURATION = re.compile(r"(?:(?P<days>\d{1,9})-)?(?P<clock>\d{1,9}(?::\d{1,9}){0,2})")
_SIZE = re.compile(rf"(?P<number>{_NUMBER})\s*(?:(?P<unit>[kmgt])(?:i?b)?)?")
_NO_LIMIT = {"-1", "infinite", "unlimited"}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["w", "week", "weeks"], 7 * DAY),
}
_MIB_PER_UNIT = {"k": Decimal(1) / 1024, "m": Decimal(1), "g": Decimal(1024), "t": Decimal(1024**2)}
_SHOW_DAYS_BEYOND_SECONDS = 3 * DAY


def parse_duration(text: str) -> int:
    """Return a duration in seconds. A bare number is minutes and `4:00` is four minutes, as in Slurm."""
    seconds = _duration_seconds(text.strip().lower())
    if seconds is None:
        raise InputError(f"{shown(text)} is not a duration. Write it like 45s, 2h30m, 90 (minutes) or 1:30:00.")
    if seconds == 0:
        raise InputError(f"{shown(text)} means no limit, but lent time always ends. Give a duration such as 2h.")
    return seconds


def _duration_seconds(spelling: str) -> int | None:
    """Return 0 for a spelling that means no limit, and None for one that cannot be read."""
    if spelling in _NO_LIMIT:
        return 0
    if spelling.endswith("-"):
        spelling += "0"  # Slurm reads `2-` as two days.
    if match := _SLURM_DURATION.fullmatch(spelling):
        return _slurm_seconds(match["days"], match["clock"])
    return _seconds_from_units(spelling)


def _slurm_seconds(days: str | None, clock: str) -> int:
    """Read `DAYS-HOURS[:MINUTES[:SECONDS]]`, `HOURS:MINUTES:SECONDS` or `MINUTES[:SECONDS]`, rounded up to a minute."""
    counts = [int(part) for part in clock.split(":")]
    begins_with_hours = bool(days) or len(counts) == 3
    units = (HOUR, MINUTE, 1) if begins_with_hours else (MINUTE, 1)
    seconds = int(days or 0) * DAY
    seconds += sum(count * unit for count, unit in zip(counts, units, strict=False))
    return math.ceil(seconds / MINUTE) * MINUTE


def _seconds_from_units(spelling: str) -> int | None:
    """Read a duration such as `2h30m` or `1.5 hours`."""
    terms = _NUMBER_AND_UNIT.findall(spelling)
    leftover = _NUMBER_AND_UNIT.sub("", spelling)
    if not terms or leftover or any(unit not in _SECONDS_PER_UNIT for _, unit in terms):
        return None
    return math.ceil(sum(Decimal(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms))


def parse_size(text: str) -> int:
    """Return a size in MiB. Every unit is binary and a bare number is MiB, as in Slurm."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or Decimal(match["number"]) == 0:
        raise InputError(f"{shown(text)} is not a size. Write it like 24G, 1.5GiB or 4096 (MiB).")
    unit = match["unit"] or "m"
    return math.ceil(Decimal(match["number"]) * _MIB_PER_UNIT[unit])


def spell_duration(seconds: int) -> str:
    """Write a duration as one would type it: `2h30m`."""
    count_by_unit = {"h": seconds // HOUR, "m": seconds % HOUR // MINUTE, "s": seconds % MINUTE}
    return "".join(f"{count}{unit}" for unit, count in count_by_unit.items() if count)


def spell_size(mib: int) -> str:
    """Write a size as one would type it: `24G`, `1536M`."""
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def describe_duration(seconds: float) -> str:
    """Put a duration into words, with its two largest units: `4 minutes`, `60 hours`, `3 days 4 hours`."""
    remaining = round(seconds)
    units = [(HOUR, "hour"), (MINUTE, "minute"), (1, "second")]
    if remaining > _SHOW_DAYS_BEYOND_SECONDS:
        units.insert(0, (DAY, "day"))
    amounts = []
    for unit_seconds, name in units:
        count, remaining = divmod(remaining, unit_seconds)
        if count:
            amounts.append(counted(count, name))
    if amounts:
        return " ".join(amounts[:2])
    return "under a second" if seconds else "0 seconds"


def describe_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def describe_mib(mib: int) -> str:
    return describe_bytes(mib * 2**20)


def counted(count: int, noun: str) -> str:
    """Put a count before a noun, in the singular or the plural: `1 task`, `1,200 tasks`."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def describe_progress(done: float, total: float) -> str:
    """Put progress into words: `40%` if it is out of 1 or 100, and otherwise `12 of 30`."""
    if total in (1, 100):
        return f"{done / total:.0%}"
    return f"{done:,.1f} of {total:,.1f}".replace(".0", "")
