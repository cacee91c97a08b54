"""The timeline's forms: its filter, and the time slot that a borrower chooses on it."""

from datetime import date, timedelta
from functools import cached_property
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.utils import timezone

from gputide.core.spans import Span
from gputide.core.units import MINUTE, spell_duration
from reservations.models import Gpu, Host
from reservations.services.hosts import host_search
from reservations.services.lent_time import free_gpus
from reservations.web import local_time
from reservations.web.forms import Form, MomentField, size_field
from scheduler.rules import GRACE_SECONDS

_DEFAULT_SHOWN_DAYS = 2
_FURTHEST_FIRST_DAY = timedelta(days=366)
_LONGEST_SLOT = timedelta(days=30)
# A slot that starts sooner than this is booked as soon as possible. An exact time would pass while the form is open.
_SECONDS_TO_FILL_IN_FORM = 180


class TimelineFilterForm(Form):
    """The GPUs and the days that the timeline shows. A field that is not valid is ignored."""

    model = forms.ChoiceField(label="GPU model", required=False)
    memory = size_field(label="GPU memory, at least", if_empty="any", example="24G")
    day = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    days = forms.TypedChoiceField(label="Show", required=False, coerce=int, choices=[(2, "Two days"), (7, "A week")])

    def __init__(self, data: Any, hosts: QuerySet[Host]) -> None:
        today = timezone.localdate()
        filled_in = {name: value for name, value in data.items() if value}
        super().__init__({"day": today} | filled_in)
        self._all_gpus = host_search.present_gpus(hosts)
        model_choices = [(model, model) for model in host_search.gpu_models(self._all_gpus)]
        self.set_choices("model", [("", "Any"), *model_choices])
        self.full_clean()

        wanted_day = self.cleaned_data.get("day") or today
        self.first_day: date = min(max(today, wanted_day), today + _FURTHEST_FIRST_DAY)
        self.length = timedelta(days=self.cleaned_data.get("days") or _DEFAULT_SHOWN_DAYS)

    @property
    def earlier_day(self) -> date | None:
        """The first day of the previous period, unless this one starts today."""
        return self.first_day - self.length if self.first_day > timezone.localdate() else None

    @property
    def later_day(self) -> date:
        """The first day of the next period."""
        return self.first_day + self.length

    @property
    def span(self) -> Span:
        start = local_time.start_of_day(self.first_day)
        end = local_time.start_of_day(self.later_day)
        return Span(start.timestamp(), end.timestamp())

    @property
    def gpus(self) -> QuerySet[Gpu]:
        return host_search.search_gpus(
            self._all_gpus, model=self.cleaned_data.get("model"), min_memory_mib=self.cleaned_data.get("memory")
        )


class SlotForm(Form):
    """A host and a time. Dragging on the timeline fills it in."""

    host = forms.ChoiceField()
    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1, max_value=256)
    start = MomentField(label="From")
    end = MomentField(label="Until")
    gpu_model = forms.CharField(required=False, max_length=200, widget=forms.HiddenInput)

    def __init__(self, data: Any, hosts: QuerySet[Host]) -> None:
        super().__init__(data, auto_id="slot_%s")
        self._hosts = hosts
        self.set_choices("host", host_search.ids_and_names(hosts))

    def clean(self) -> None:
        start = self.cleaned_data.get("start")
        end = self.cleaned_data.get("end")
        if not start or not end:
            return
        if end <= max(start, timezone.now()) or end > start + _LONGEST_SLOT:
            message = f"It must be in the future, after the start, and within {_LONGEST_SLOT.days} days of it."
            self.add_error("end", message)

    def booking_query(self, *, is_hold: bool) -> dict[str, Any]:
        """Return the query that fills in the booking page for this slot."""
        now = timezone.now().timestamp()
        span = self._free_span(now)
        query = {name: self.cleaned_data[name] for name in ("host", "gpus", "gpu_model")}
        if is_hold:
            query["hold"] = "1"
        if span.start >= now + _SECONDS_TO_FILL_IN_FORM:
            start = local_time.as_field_value(span.start)
            end = local_time.as_field_value(span.end)
            return query | {"when": "start_at", "moment": start, "end_at": end}
        seconds_after = 0 if is_hold else GRACE_SECONDS + self._host.turnover_seconds
        run_seconds = max(MINUTE, (span.end - span.start - seconds_after) // MINUTE * MINUTE)
        return query | {"time_seconds": spell_duration(round(run_seconds))}

    @cached_property
    def _host(self) -> Host:
        return host_search.load_with_windows(self._hosts, self.cleaned_data["host"])

    def _free_span(self, now: float) -> Span:
        """Shorten the slot where its ends reach into time that is not free. If none of it is free, leave it whole."""
        slot = self.cleaned_data
        wanted = Span(max(now, slot["start"].timestamp()), slot["end"].timestamp())
        cards = free_gpus.cards([self._host], wanted)
        if slot["gpu_model"]:
            cards = [card for card in cards if card.gpu.model == slot["gpu_model"]]
        return free_gpus.longest_free_part(cards, wanted, slot["gpus"]) or wanted
