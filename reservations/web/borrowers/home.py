"""What is free, and where a borrower stands."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta

from django.contrib.auth.decorators import login_required
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from gputide.core.spans import Span, intersect, reach
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Gpu, State
from reservations.services import quotas, vacancies
from reservations.services.clock import instant

_WAITING = State.PENDING, State.SCHEDULED
_EVENING, _MORNING = time(19), time(8)
_SHOWN_TASKS = 5


@dataclass
class Supply:
    """Of one kind of GPU."""

    cards: list[Gpu] = field(default_factory=list)
    free_until: list[float] = field(default_factory=list)
    seconds_tonight: list[float] = field(default_factory=list)

    @property
    def gpu_seconds_tonight(self) -> float:
        return sum(self.seconds_tonight)

    @property
    def all_free_until(self) -> datetime:
        return instant(min(self.free_until))


@login_required
def home(request: HttpRequest) -> HttpResponse:
    user, now = user_of(request), timezone.now()
    night, hosts = _tonight(now), list(access.hosts(user).prefetch_related("windows"))
    cards = vacancies.cards([host for host in hosts if host.online], Span(now.timestamp(), night.end))
    own = access.tasks(user).filter(parent=None).order_by("-created_at")
    unended = own.filter(closed_at=None)
    context = {
        "has_hosts": bool(hosts),
        "supplies": _supplies(cards, now.timestamp(), night),
        "night": [instant(edge) for edge in night],
        "running": unended.exclude(state__in=_WAITING)[:_SHOWN_TASKS],
        "waiting": unended.filter(state__in=_WAITING).order_by(F("promised_start").asc(nulls_last=True))[:_SHOWN_TASKS],
        "unended_count": unended.count(),
        "ended": own.exclude(closed_at=None)[:3],
        "standings": quotas.standings(user),
    }
    return render(request, "web/borrowers/home.html", context)


def _tonight(now: datetime) -> Span:
    local = timezone.localtime(now)
    day = local.date() - timedelta(days=local.time() < _MORNING)
    edges = datetime.combine(day, _EVENING), datetime.combine(day + timedelta(days=1), _MORNING)
    evening, morning = (timezone.make_aware(edge).timestamp() for edge in edges)
    return Span(max(evening, now.timestamp()), morning)


def _supplies(cards: list[vacancies.Card], now: float, night: Span) -> list[Supply]:
    by_kind: dict[tuple[int, str], Supply] = defaultdict(Supply)
    for card in (card for card in cards if not card.gpu.is_broken):
        supply = by_kind[-(card.gpu.memory_mib or 0), card.gpu.kind]
        supply.cards.append(card.gpu)
        if card.gpu.status == Gpu.Status.OK and (until := reach(card.free, now)) > now:
            supply.free_until.append(until)
        if seconds := sum(span.end - span.start for span in intersect(card.free, [night])):
            supply.seconds_tonight.append(seconds)
    return [by_kind[kind] for kind in sorted(by_kind)]
