"""The accounts of use: hours offered, reserved and used, and energy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from gputide.core.tables import writing
from gputide.core.units import HOUR
from reservations import access
from reservations.models import Host, LentTime, Reservation, Team, User
from reservations.services.accounting import metering
from reservations.services.base.errors import Invalid

GROUPINGS = ("host", "team", "user")
FIGURES = (
    *("offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "refunded_gpu_hours"),
    *("energy_kwh", "unmetered_gpu_hours", "simulated"),
)

_MODELS: dict[str, type[Host | Team | User]] = {"host": Host, "team": Team, "user": User}

Key = tuple[Host | Team | User | None, ...]


@dataclass
class _Sums:
    gpu_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    joules: float | None = None
    simulated: bool = False


def statement(
    reader: User, by: Sequence[str], start: datetime, end: datetime, *, as_lender: bool = False
) -> list[dict[str, object]]:
    """Only the past is counted, and an attempt that crosses an end of the period only as far as it lies inside.

    `as_lender` leaves out what the reader and their teams have run on other people's hosts.
    """
    if end <= start:
        raise Invalid("to", "It must come after `from`.")
    now = timezone.now()
    end = min(end, now)
    offered = _offered(reader, start, end, now)
    sums: dict[Key, _Sums] = defaultdict(_Sums, {(host,): _Sums() for host in offered if list(by) == ["host"]})
    attempts = access.attempts(reader).filter(kill_by__gt=start, started_at__lt=end)
    if as_lender:
        attempts = attempts.filter(host__in=offered)
    parties = {name: _MODELS[name].objects.in_bulk() for name in by}
    for attempt in attempts.only(*GROUPINGS, "gpu_kind", *metering.READ).iterator():
        key = tuple(parties[name].get(getattr(attempt, f"{name}_id")) for name in by)
        _add(sums[key], attempt, start, end, now)
    if as_lender and "user" not in by:
        sums |= {key: _Sums() for host in offered for key in _unused(host, by, sums)}
    rows = [_row(dict(zip(by, key, strict=True)), total, offered) for key, total in sums.items()]
    return sorted(rows, key=lambda row: [str(row[name] or "") for name in by])


def as_sheet(by: Sequence[str], rows: Sequence[dict[str, object]]) -> Iterator[str]:
    columns = [*by, *FIGURES]
    yield writing.line(columns)
    yield from (writing.line(row[name] for name in columns) for row in rows)


def _unused(host: Host, by: Sequence[str], used: Iterable[Key]) -> list[Key]:
    """Rows for hours that were offered, and that would otherwise be in none."""
    if any(all(_concerns(host, party) for party in key) for key in used):
        return []
    teams = {host.team, *host.borrowers.all()} - {None} if host.is_restricted else {None}
    return [tuple(host if name == "host" else team for name in by) for team in teams]


def _add(sums: _Sums, attempt: Reservation, start: datetime, end: datetime, now: datetime) -> None:
    part = metering.within(attempt, start, end, now)
    sums.gpu_seconds["reserved"] += part.reserved
    sums.gpu_seconds["used"] += part.used
    sums.gpu_seconds["refunded"] += part.refunded
    if part.joules is None:
        sums.gpu_seconds["unmetered"] += part.used
    else:
        sums.joules = (sums.joules or 0) + part.joules
    sums.simulated |= attempt.gpu_kind.endswith("(simulated)")


def _offered(reader: User, start: datetime, end: datetime, now: datetime) -> dict[Host, float]:
    """GPU-seconds, for the hosts that the reader manages."""
    hosts = Host.objects.all() if reader.is_superuser else access.owned_hosts(reader)
    present = hosts.filter(Q(removed_at=None) | Q(removed_at__gt=start), created_at__lte=end)

    def lent(host: Host) -> Iterator[float]:
        for row in [*LentTime.objects.filter(host=host, end__gt=start, start__lt=end), *metering.untallied(host, now)]:
            yield row.gpus * max(0, (min(row.end, end) - max(row.start, start)).total_seconds())

    return {host: sum(lent(host)) for host in present.prefetch_related("gpus", "windows", "reclaims", "borrowers")}


def _row(parties: dict[str, Host | Team | User | None], sums: _Sums, offered: dict[Host, float]) -> dict[str, object]:
    open_to_them = [host for host in offered if all(_concerns(host, party) for party in parties.values())]
    return {
        **{name: party and str(party) for name, party in parties.items()},
        "offered_gpu_hours": _hours(sum(offered[host] for host in open_to_them)) if open_to_them else None,
        **{f"{name}_gpu_hours": _hours(sums.gpu_seconds[name]) for name in ("reserved", "used", "refunded")},
        "energy_kwh": None if sums.joules is None else round(sums.joules / HOUR / 1000, 6),
        "unmetered_gpu_hours": _hours(sums.gpu_seconds["unmetered"]),
        "simulated": sums.simulated or any(gpu.simulated for host in open_to_them for gpu in host.gpus.all()),
    }


def _concerns(host: Host, party: Host | Team | User | None) -> bool:
    if isinstance(party, Host):
        return party == host
    if isinstance(party, User):
        return not host.is_restricted or party.pk in dict(host.bookers() or ())
    return not host.is_restricted or (party is not None and (party.pk == host.team_id or party in host.borrowers.all()))


def _hours(gpu_seconds: float) -> float:
    return round(gpu_seconds / HOUR, 4)
