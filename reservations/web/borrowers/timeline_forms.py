from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.utils import timezone

from gputide.core.spans import Span
from gputide.core.units import spell_duration
from reservations.models import Gpu, Host
from reservations.services.base.clock import instant
from reservations.services.hosts import host_search
from reservations.services.lent_time import free_gpus
from reservations.web.forms import Form, MomentField, size_field
from scheduler.rules import GRACE_SECONDS

_FURTHEST, _LONGEST = timedelta(days=366), timedelta(days=30)
_TO_FILL_IN_SECONDS = 180  # an exact time that is nearer would pass while the form is open


class ViewForm(Form):
    """A field that is not valid narrows nothing."""

    model = forms.ChoiceField(label="GPU model", required=False)
    memory = size_field(label="GPU memory, at least", example="such as 24G")
    day = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    days = forms.TypedChoiceField(label="Show", required=False, coerce=int, choices=[(2, "Two days"), (7, "A week")])

    def __init__(self, data: Any, hosts: QuerySet[Host]) -> None:
        today = timezone.localdate()
        super().__init__({"day": today} | {name: value for name, value in data.items() if value})
        self._gpus = host_search.present_gpus(hosts)
        models = [(model, model) for model in host_search.gpu_models(self._gpus)]
        self.offer("model", [("", "Any"), *models])
        self.is_valid()
        self.first: date = min(max(today, self.cleaned_data.get("day") or today), today + _FURTHEST)
        self.length = timedelta(days=self.cleaned_data.get("days") or 2)
        self.earlier = self.first > today and (self.first - self.length).isoformat()
        self.later = (self.first + self.length).isoformat()

    @property
    def span(self) -> Span:
        midnights = (datetime.combine(day, time()) for day in (self.first, self.first + self.length))
        return Span(*(timezone.make_aware(midnight).timestamp() for midnight in midnights))

    @property
    def gpus(self) -> QuerySet[Gpu]:
        model, memory = self.cleaned_data.get("model"), self.cleaned_data.get("memory")
        return host_search.search_gpus(self._gpus, model=model, min_memory_mib=memory)


class SlotForm(Form):
    """What a drag fills in."""

    host = forms.ChoiceField()
    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1, max_value=256)
    start = MomentField(label="From")
    end = MomentField(label="Until")
    gpu_model = forms.CharField(required=False, max_length=200, widget=forms.HiddenInput)

    def __init__(self, data: Any, hosts: QuerySet[Host]) -> None:
        super().__init__(data, auto_id="slot_%s")
        self._hosts = hosts
        self.offer("host", host_search.ids_and_names(hosts))

    def clean(self) -> None:
        start, end = self.cleaned_data.get("start"), self.cleaned_data.get("end")
        if start and end and not max(start, timezone.now()) < end <= start + _LONGEST:
            self.add_error("end", f"It must be in the future, after the start, and within {_LONGEST.days} days of it.")

    def booking(self, *, is_hold: bool) -> dict[str, Any]:
        """For the booking page. Edges that reach into time that is not free are drawn in."""
        asked, now = self.cleaned_data, timezone.now().timestamp()
        host = host_search.load_with_windows(self._hosts, asked["host"])
        after_seconds = 0 if is_hold else GRACE_SECONDS + host.turnover_seconds
        wanted = Span(max(now, asked["start"].timestamp()), asked["end"].timestamp())
        cards = free_gpus.cards([host], Span(wanted.start, wanted.end + after_seconds))
        cards = [card for card in cards if asked["gpu_model"] in ("", card.gpu.model)]
        span = free_gpus.trimmed(cards, wanted, asked["gpus"], after_seconds) or wanted
        exactly = {"when": "start_at", "moment": f"{timezone.localtime(instant(span.start)):%Y-%m-%dT%H:%M}"}
        return {
            **{name: asked[name] for name in ("host", "gpus", "gpu_model")},
            **({"hold": "1"} if is_hold else {}),
            **({} if span.start < now + _TO_FILL_IN_SECONDS else exactly),
            "time_seconds": spell_duration(round(span.end - span.start)),
        }
