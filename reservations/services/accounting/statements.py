"""Statements of use, which give the GPU-hours offered, reserved and used, and the energy, by host, team or user."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from gputide.core.tables import writing
from gputide.core.units import HOUR
from reservations import access
from reservations.models import Host, LentTime, Reservation, Team, User
from reservations.models.hosts import is_simulated
from reservations.services.accounting import metering
from reservations.services.base.errors import Invalid

GROUPINGS = ("host", "team", "user")
_FIGURES = (
    "offered_gpu_hours",
    "reserved_gpu_hours",
    "used_gpu_hours",
    "refunded_gpu_hours",
    "energy_kwh",
    "unmetered_gpu_hours",
    "simulated",
)
_MODELS_BY_GROUPING: dict[str, type[Host | Team | User]] = {"host": Host, "team": Team, "user": User}

# A party is what a row is about in one grouping. None stands for the tasks that have no team.
_Party = Host | Team | User | None
# A row is known by its parties, one for each grouping that was asked for.
_RowKey = tuple[_Party, ...]


@dataclass
class _Sums:
    reserved_gpu_seconds: float = 0.0
    used_gpu_seconds: float = 0.0
    refunded_gpu_seconds: float = 0.0
    unmetered_gpu_seconds: float = 0.0
    joules: float | None = None
    simulated: bool = False


def statement(
    reader: User, by: Sequence[str], start: datetime, end: datetime, *, as_lender: bool = False
) -> list[dict[str, object]]:
    """Return the use that the reader may see, with a row for each combination of the groupings in `by`.

    Only the past is counted, and an attempt that crosses an end of the period counts only as far as it lies inside.
    `as_lender` leaves out what the reader and their teams have run on other people's hosts.
    """
    if end <= start:
        raise Invalid("to", "It must come after `from`.")
    now = timezone.now()
    end = min(end, now)
    offered_by_host = _offered_gpu_seconds(reader, start, end, now)
    sums_by_key: dict[_RowKey, _Sums] = defaultdict(_Sums)
    if list(by) == ["host"]:
        for host in offered_by_host:
            sums_by_key[(host,)] = _Sums()

    attempts = access.attempts(reader).filter(kill_by__gt=start, started_at__lt=end)
    if as_lender:
        attempts = attempts.filter(host__in=offered_by_host)
    parties_by_id = {grouping: _MODELS_BY_GROUPING[grouping].objects.in_bulk() for grouping in by}
    for attempt in attempts.only(*GROUPINGS, "gpu_kind", *metering.USAGE_FIELDS).iterator():
        key = tuple(parties_by_id[grouping].get(getattr(attempt, f"{grouping}_id")) for grouping in by)
        _add_attempt(sums_by_key[key], attempt, start, end, now)

    if as_lender and "user" not in by:
        existing_keys = list(sums_by_key)
        for host in offered_by_host:
            for key in _keys_for_unused_host(host, by, existing_keys):
                sums_by_key[key] = _Sums()

    rows = []
    for key, sums in sums_by_key.items():
        parties = dict(zip(by, key, strict=True))
        rows.append(_build_row(parties, sums, offered_by_host))
    return sorted(rows, key=lambda row: [str(row[grouping] or "") for grouping in by])


def as_sheet(by: Sequence[str], rows: Sequence[dict[str, object]]) -> Iterator[str]:
    """Yield a statement as lines of CSV."""
    columns = [*by, *_FIGURES]
    yield writing.line(columns)
    for row in rows:
        yield writing.line(row[column] for column in columns)


def _keys_for_unused_host(host: Host, by: Sequence[str], existing_keys: Iterable[_RowKey]) -> list[_RowKey]:
    """Return the rows to add for a host whose offered hours would otherwise appear in no row."""
    if any(_counts_for_row(host, key) for key in existing_keys):
        return []
    teams: set[Team | None] = {None}
    if host.is_restricted:
        teams = {host.team, *host.borrowers.all()} - {None}
    keys = []
    for team in teams:
        parties: dict[str, _Party] = {"host": host, "team": team}
        keys.append(tuple(parties[grouping] for grouping in by))
    return keys


def _add_attempt(sums: _Sums, attempt: Reservation, start: datetime, end: datetime, now: datetime) -> None:
    usage = metering.usage_between(attempt, start, end, now)
    sums.reserved_gpu_seconds += usage.reserved
    sums.used_gpu_seconds += usage.used
    sums.refunded_gpu_seconds += usage.refunded
    if usage.joules is None:
        sums.unmetered_gpu_seconds += usage.used
    else:
        sums.joules = (sums.joules or 0) + usage.joules
    sums.simulated |= is_simulated(attempt.gpu_kind)


def _offered_gpu_seconds(reader: User, start: datetime, end: datetime, now: datetime) -> dict[Host, float]:
    """Return what each host that the reader manages offered in the period."""
    hosts = Host.objects.all() if reader.is_superuser else access.owned_hosts(reader)
    present_hosts = hosts.filter(Q(removed_at=None) | Q(removed_at__gt=start), created_at__lte=end)
    offered_by_host = {}
    for host in present_hosts.prefetch_related("gpus", "windows", "reclaims", "borrowers"):
        lent_times = list(LentTime.objects.filter(host=host, end__gt=start, start__lt=end))
        lent_times += metering.unrecorded_lent_time(host, now)
        offered_by_host[host] = sum(_gpu_seconds_between(lent, start, end) for lent in lent_times)
    return offered_by_host


def _gpu_seconds_between(lent: LentTime, start: datetime, end: datetime) -> float:
    overlap = min(lent.end, end) - max(lent.start, start)
    return lent.gpus * max(0, overlap.total_seconds())


def _build_row(parties: dict[str, _Party], sums: _Sums, offered_by_host: dict[Host, float]) -> dict[str, object]:
    hosts = [host for host in offered_by_host if _counts_for_row(host, parties.values())]
    offered_gpu_hours = None
    if hosts:
        offered_gpu_hours = _to_hours(sum(offered_by_host[host] for host in hosts))
    energy_kwh = None
    if sums.joules is not None:
        energy_kwh = round(metering.joules_to_kwh(sums.joules), 6)
    names = {grouping: str(party) if party else None for grouping, party in parties.items()}
    return {
        **names,
        "offered_gpu_hours": offered_gpu_hours,
        "reserved_gpu_hours": _to_hours(sums.reserved_gpu_seconds),
        "used_gpu_hours": _to_hours(sums.used_gpu_seconds),
        "refunded_gpu_hours": _to_hours(sums.refunded_gpu_seconds),
        "energy_kwh": energy_kwh,
        "unmetered_gpu_hours": _to_hours(sums.unmetered_gpu_seconds),
        "simulated": sums.simulated or any(_has_simulated_gpu(host) for host in hosts),
    }


def _counts_for_row(host: Host, parties: Iterable[_Party]) -> bool:
    """Return whether a host's offered hours belong in the row of these parties."""
    return all(_counts_for_party(host, party) for party in parties)


def _counts_for_party(host: Host, party: _Party) -> bool:
    """A host's offered hours count for the host itself, and for each user and team that may book it."""
    if isinstance(party, Host):
        return party == host
    if not host.is_restricted:
        return True
    if party is None:
        return False
    if isinstance(party, User):
        return any(user_id == party.pk for user_id, _ in host.bookers() or ())
    return party.pk == host.team_id or party in host.borrowers.all()


def _has_simulated_gpu(host: Host) -> bool:
    return any(gpu.simulated for gpu in host.gpus.all())


def _to_hours(gpu_seconds: float) -> float:
    return round(gpu_seconds / HOUR, 4)
