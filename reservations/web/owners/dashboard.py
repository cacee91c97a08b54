"""All of an owner's hosts at a glance."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, time, timedelta

from django import forms
from django.contrib.auth.decorators import login_required
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone

from reservations import access
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.models import Host
from reservations.services.accounting import daily_totals, statements, telemetry
from reservations.services.hosts import host_records, host_search, window_suggestions
from reservations.web import drawings
from reservations.web.filters import when
from reservations.web.forms import Form
from reservations.web.owners import gpu_states
from reservations.web.paging import Page

_HOSTS_ON_A_PAGE = 25
_PERIODS = {"7": "7 days", "30": "30 days"}
_CONFLICTS_WITHIN = timedelta(days=1)


class ExportForm(Form):
    first = forms.DateField(label="From", widget=forms.DateInput({"type": "date"}, format="%Y-%m-%d"))
    last = forms.DateField(label="To", widget=forms.DateInput({"type": "date"}, format="%Y-%m-%d"))
    by = forms.MultipleChoiceField(
        label="A row for each",
        choices=[(name, name.capitalize()) for name in statements.GROUPINGS],
        widget=forms.CheckboxSelectMultiple,
    )

    def clean(self) -> None:
        first, last = self.cleaned_data.get("first"), self.cleaned_data.get("last")
        if first and last and not (first <= last and first.year >= 2000 and last.year < 2100):
            self.add_error("last", "Both days must be in this century, and this one not before the other.")


@login_required
def dashboard(request: HttpRequest) -> HttpResponse:
    managed = host_search.with_windows(access.managed_hosts(user_of(request)))
    page = Page(request, host_search.search_by_name(managed, request.GET.get("q", "")[:64]), _HOSTS_ON_A_PAGE)
    now, hosts = timezone.now(), page.rows
    period = request.GET["days"] if request.GET.get("days") in _PERIODS else "7"
    days = daily_totals.by_day(hosts, timezone.localdate(now) - timedelta(days=int(period) - 1), now)
    top, columns = drawings.use_columns(days)
    states = gpu_states.of(hosts, now)
    recent = host_records.conflicts_since(managed, now - _CONFLICTS_WITHIN)
    context = {
        "hosts": states.items(),
        "page": page,
        "is_part": page.has_next or page.number > 1 or bool(request.GET.get("q")),
        "first_host": next(iter(hosts), None),
        "counts": Counter(state.kind for row in states.values() for state in row),
        "is_simulated": any(gpu.simulated for host in hosts for gpu in host.gpus.all()),
        "alerts": list(_alerts(managed)),
        "conflicts": recent[:5],
        "suggestions": window_suggestions.suggestions(hosts, now)[:5],
        "periods": _PERIODS.items(),
        "period": period,
        "total": sum(days.values(), daily_totals.Total()),
        "top": top,
        "columns": columns,
        "spans": list(telemetry.SPANS),
    }
    return render(request, "web/owners/dashboard.html", context)


def _alerts(hosts: QuerySet[Host]) -> Iterator[tuple[Host, str]]:
    """What is wrong now, on any page."""
    for host in host_search.with_problems(hosts)[:_HOSTS_ON_A_PAGE]:
        if host.status == "offline":
            yield host, f"It is offline. Its agent was last heard {when(host.seen_at)}."
        if host.problem:
            yield host, host.problem
        if host.is_disk_full:
            yield host, "The disk with the agent's state folder is nearly full."
        for gpu in host.gpus.all():
            if gpu.is_broken:
                yield host, f"GPU {gpu.index} is not lent. {gpu.fault or f'{gpu.get_status_display()}.'}"


@login_required
def export(request: HttpRequest) -> HttpResponseBase:
    today = timezone.localdate()
    form = ExportForm(request.GET or None, initial={"first": today.replace(day=1), "last": today, "by": ["team"]})
    if not form.is_valid():
        return render(request, "web/owners/export.html", {"form": form})
    first, last, by = (form.cleaned_data[name] for name in ("first", "last", "by"))
    start, end = (timezone.make_aware(datetime.combine(day, time())) for day in (first, last + timedelta(days=1)))
    by = list(dict.fromkeys(by))
    lines = statements.as_sheet(by, statements.statement(user_of(request), by, start, end, as_lender=True))
    return downloads.sheet(lines, f"usage {first} to {last}.csv")
