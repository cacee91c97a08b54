"""Putting the changes to an account, a host or a quota into the words of the audit trail."""

from collections.abc import Callable, Mapping
from typing import Any

from gputide.core.units import HOUR, counted, describe_bytes, describe_duration, describe_mib

Describe = Callable[[Any], str]


def _either(if_true: str, if_false: str) -> Describe:
    return lambda value: if_true if value else if_false


def _amount(words: str, describe: Describe, if_none: str) -> Describe:
    return lambda value: if_none if value in (None, "") else words.format(describe(value))


def _gpu_hours(gpu_seconds: int) -> str:
    return f"{gpu_seconds / HOUR:g} GPU-hours"


def _describe_borrowers(teams: list[object] | None) -> str:
    if teams is None:
        return "lent to everyone"
    return f"lent to {' and '.join(map(str, teams)) or 'no other team'}"


def _describe_accounts(accounts: Mapping[str, str | None]) -> str:
    phrases = [f"{user} logs in as {name}" if name else f"{user} has no account" for user, name in accounts.items()]
    return ", ".join(phrases) or "the same accounts"


_DESCRIBE_BY_FIELD: dict[str, Describe] = {
    # An account
    "email": _amount("has the address {}", str, "has no address"),
    "is_owner": _either("may lend hosts", "may not lend hosts"),
    "is_superuser": _either("is an admin", "is no admin"),
    "is_active": _either("the account is open", "the account is closed"),
    # A host
    "name": "named {}".format,
    "owner": "handed over to {}".format,
    "team": _amount("owned by the team {}", str, "owned by no team"),
    "borrowers": _describe_borrowers,
    "offered_cpus": _amount("offers {}", lambda cpus: counted(cpus, "CPU"), "offers all its CPUs"),
    "offered_memory_mib": _amount("offers {} of memory", describe_mib, "offers all its memory"),
    "turnover_seconds": lambda seconds: f"{describe_duration(seconds)} between two tasks",
    "gpu_shares": _either("lends shares of a GPU", "lends only whole GPUs"),
    "holds": _either("allows holds", "allows no holds"),
    "accounts": _describe_accounts,
    "ssh_address": _amount("holders log in at {}", str, "holders log in at the name that it reports"),
    "no_show_seconds": lambda seconds: f"an unused hold is released after {describe_duration(seconds)}",
    # A quota
    "weekly_gpu_seconds": _amount("{} a week", _gpu_hours, "no weekly limit"),
    "gpus": _amount("{} at once", lambda gpus: counted(gpus, "GPU"), "any number of GPUs at once"),
    "idle_gpus_exempt": _either("idle GPUs do not count", "idle GPUs count too"),
    "longest_seconds": _amount("{} for one task", describe_duration, "tasks of any length"),
    "advance_gpu_seconds": _amount("{} booked in advance", _gpu_hours, "no limit on booking in advance"),
    "storage_bytes": _amount("{} of storage", describe_bytes, "no limit on storage"),
}


def describe_changes(changes: Mapping[str, object]) -> str:
    """Describe the new values of a model's fields."""
    return ", ".join(_DESCRIBE_BY_FIELD[name](value) for name, value in changes.items()) or "nothing"
