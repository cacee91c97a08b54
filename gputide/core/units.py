"""Durations and sizes: Slurm's spellings with Slurm's meanings, and ordinary ones."""

import math
import re
from decimal import Decimal

from gputide.core.errors import InputError, shown

MINUTE, HOUR, DAY = 60, 3600, 86400

_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_TERM = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_SLURM = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})")
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?)?")
_SECONDS_IN = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_MIB_IN = {"k": Decimal(1) / 1024, "m": Decimal(1), "g": Decimal(1024), "t": Decimal(1024**2)}


def parse_duration(text: str) -> int:
    """Return seconds. A bare number is minutes and `4:00` is four minutes, as in Slurm."""
    spelling = text.strip().lower()
    seconds: int | None
    if spelling in {"-1", "infinite", "unlimited"}:
        seconds = 0
    elif match := _SLURM.fullmatch(spelling + "0" * spelling.endswith("-")):
        seconds = _slurm_seconds(match[1], [int(part) for part in match[2].split(":")])
    else:
        seconds = _spelled_seconds(spelling)
    if seconds is None:
        raise InputError(f"{shown(text)} is not a duration. Write it like 45s, 2h30m, 90 (minutes) or 1:30:00.")
    if seconds == 0:
        raise InputError(f"{shown(text)} means no limit, but lent time always ends. Give a duration such as 2h.")
    return seconds


def _slurm_seconds(days: str | None, parts: list[int]) -> int:
    units = (HOUR, MINUTE, 1) if days or len(parts) == 3 else (MINUTE, 1)
    seconds = int(days or 0) * DAY + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / MINUTE) * MINUTE


def _spelled_seconds(spelling: str) -> int | None:
    terms = _TERM.findall(spelling)
    if not terms or _TERM.sub("", spelling) or any(unit not in _SECONDS_IN for _, unit in terms):
        return None
    return math.ceil(sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in terms))


def parse_size(text: str) -> int:
    """Return MiB. Every unit is binary and a bare number is MiB, as in Slurm."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or not Decimal(match[1]):
        raise InputError(f"{shown(text)} is not a size. Write it like 24G, 1.5GiB or 4096 (MiB).")
    return math.ceil(Decimal(match[1]) * _MIB_IN[match[2] or "m"])


def spell_duration(seconds: int) -> str:
    """As one would type it: `2h30m`."""
    parts = seconds // HOUR, seconds % HOUR // MINUTE, seconds % MINUTE
    return "".join(f"{count}{unit}" for count, unit in zip(parts, "hms", strict=True) if count)


def spell_size(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def describe_duration(seconds: float) -> str:
    """Say a duration in words: `4 minutes`, `60 hours`, `3 days 4 hours`."""
    rest = round(seconds)
    units = [(DAY, "day")] if rest > 3 * DAY else []
    words = []
    for size, name in [*units, (HOUR, "hour"), (MINUTE, "minute"), (1, "second")]:
        count, rest = divmod(rest, size)
        if count:
            words.append(counted(count, name))
    return " ".join(words[:2]) or ("under a second" if seconds else "0 seconds")


def describe_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def describe_mib(mib: int) -> str:
    return describe_bytes(mib * 2**20)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_progress(done: float, total: float) -> str:
    if total in (1, 100):
        return f"{done / total:.0%}"
    return f"{done:,.1f} of {total:,.1f}".replace(".0", "")
