"""The dashboard, which shows all of an owner's hosts at a glance, and the export of their use."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain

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
from reservations.web import drawings, local_time
from reservations.web.filters import when
from reservations.web.forms import Form
from reservations.web.owners import gpu_states
from reservations.web.paging import Page

_HOSTS_ON_A_PAGE = 25
_MAX_HOST_NAME_LENGTH = 64
_PERIOD_LABELS = {"7": "7 days", "30": "30 days"}
_DEFAULT_PERIOD = "7"
_CONFLICTS_ARE_SHOWN_FOR = timedelta(days=1)
_SHOWN_CONFLICTS = 5
_SHOWN_SUGGESTIONS = 5


class ExportForm(Form):
    first = forms.DateField(label="From", widget=forms.DateInput({"type": "date"}, format="%Y-%m-%d"))
    last = forms.DateField(label="To", widget=forms.DateInput({"type": "date"}, format="%Y-%m-%d"))
    by = forms.MultipleChoiceField(
        label="A row for each",
        choices=[(name, name.capitalize()) for name in statements.GROUPINGS],
        widget=forms.CheckboxSelectMultiple,
    )

    def clean(self) -> None:
        first = self.cleaned_data.get("first")
        last = self.cleaned_data.get("last")
        if not first or not last:
            return
        if last < first or first.year < 2000 or last.year >= 2100:
            self.add_error("last", "Both days must be in this century, and this one not before the other.")


@login_required
def dashboard(request: HttpRequest) -> HttpResponse:
    """Show a page of hosts. Alerts and conflicts cover all of the owner's hosts, on whichever page they are."""
    all_hosts = host_search.with_windows(access.managed_hosts(user_of(request)))
    search_text = request.GET.get("q", "")[:_MAX_HOST_NAME_LENGTH]
    page = Page(request, host_search.search_by_name(all_hosts, search_text), _HOSTS_ON_A_PAGE)
    hosts = page.rows
    now = timezone.now()
    conflicts = host_records.conflicts_since(all_hosts, now - _CONFLICTS_ARE_SHOWN_FOR)
    removed_hosts = _find_removed_hosts(request, search_text) if page.number == 1 else []
    context = {
        "page": page,
        "has_past": bool(hosts or removed_hosts),
        "is_partial_list": page.has_next or page.number > 1 or bool(search_text),
        "first_host": hosts[0] if hosts else None,
        **_use_context(request, hosts + removed_hosts, now),
        **_gpu_context(hosts, now),
        "alerts": list(_alerts(all_hosts)),
        "conflicts": conflicts[:_SHOWN_CONFLICTS],
        "suggestions": window_suggestions.suggestions(hosts, now)[:_SHOWN_SUGGESTIONS],
        "spans": list(telemetry.SPANS),
    }
    return render(request, "web/owners/dashboard.html", context)


def _find_removed_hosts(request: HttpRequest, search_text: str) -> list[Host]:
    """Their past hours stay in the figures, as they do in the export."""
    removed_hosts = host_search.with_windows(access.removed_hosts(user_of(request)))
    return list(host_search.search_by_name(removed_hosts, search_text))


def _use_context(request: HttpRequest, hosts: list[Host], now: datetime) -> dict[str, object]:
    """Return the figures and the chart of the hosts' use in the chosen period."""
    period = request.GET.get("days", "")
    if period not in _PERIOD_LABELS:
        period = _DEFAULT_PERIOD
    first_day = timezone.localdate(now) - timedelta(days=int(period) - 1)
    totals_by_day = daily_totals.by_day(hosts, first_day, now)
    top_gpu_seconds, columns = drawings.use_columns(totals_by_day)
    return {
        "periods": _PERIOD_LABELS.items(),
        "period": period,
        "total": sum(totals_by_day.values(), daily_totals.Total()),
        "top": top_gpu_seconds,
        "columns": columns,
    }


def _gpu_context(hosts: list[Host], now: datetime) -> dict[str, object]:
    """Return what each GPU is doing, and how many are doing what."""
    states_by_host = gpu_states.load_states(hosts, now)
    all_states = list(chain.from_iterable(states_by_host.values()))
    return {
        "hosts": states_by_host.items(),
        "counts": Counter(state.kind for state in all_states),
        "is_simulated": any(state.gpu.simulated for state in all_states),
    }


def _alerts(hosts: QuerySet[Host]) -> Iterator[tuple[Host, str]]:
    """Yield a host and a sentence for each thing that is wrong now."""
    for host in host_search.with_problems(hosts)[:_HOSTS_ON_A_PAGE]:
        if host.status == "offline":
            yield host, f"It is offline. Its agent was last heard {when(host.seen_at)}."
        if host.is_withdrawn:
            yield host, "Nobody can book it, because the account of its owner is closed."
        if host.problem:
            yield host, host.problem
        if host.is_disk_full:
            yield host, "The disk with the agent's state folder is nearly full."
        for gpu in host.gpus.all():
            if gpu.is_broken:
                cause = gpu.fault or f"{gpu.get_status_display()}."
                yield host, f"GPU {gpu.index} is not lent. {cause}"


@login_required
def export(request: HttpRequest) -> HttpResponseBase:
    today = timezone.localdate()
    form = ExportForm(request.GET or None, initial={"first": today.replace(day=1), "last": today, "by": ["team"]})
    if not form.is_valid():
        return render(request, "web/owners/export.html", {"form": form})
    first_day = form.cleaned_data["first"]
    last_day = form.cleaned_data["last"]
    groupings = list(dict.fromkeys(form.cleaned_data["by"]))  # This drops repeats, and keeps the order.
    start = local_time.start_of_day(first_day)
    end = local_time.start_of_day(last_day + timedelta(days=1))
    rows = statements.statement(user_of(request), groupings, start, end, as_lender=True)
    return downloads.csv_file(statements.as_sheet(groupings, rows), f"usage {first_day} to {last_day}.csv")
