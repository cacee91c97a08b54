"""The three ways to change a host's windows."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import PurePath
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils import timezone

from gputide.core.instants import parse_zone
from gputide.core.weekly import parse_weekly, spell_weekly
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import WindowBodySerializer
from reservations.models import Gpu, Host, Task, Window
from reservations.services.hosts import host_records, windows
from reservations.web.forms import Form, ParsedField, posted

Change = Callable[[], list[Task]]
"""It returns the tasks that it affects."""

_KINDS = [(Window.Kind.BLACKOUT, "Black out: keep it for myself"), (Window.Kind.LEND, "Lend")]


class GpuChoiceForm(Form):
    gpu_uuids = forms.MultipleChoiceField(
        label="GPUs", widget=forms.CheckboxSelectMultiple, error_messages={"required": "Tick at least one."}
    )

    def __init__(self, request: HttpRequest, host: Host, data: Any = None) -> None:
        self.request, self.host = request, host
        self.present = {gpu.uuid: str(gpu) for gpu in host.gpus.all() if gpu.status != Gpu.Status.MISSING}
        super().__init__(data or posted(request), request.FILES or None, initial={"gpu_uuids": list(self.present)})
        self.offer("gpu_uuids", self.present.items())
        self.fields["gpu_uuids"].required = bool(self.present)

    def clean_gpu_uuids(self) -> list[str] | None:
        """None is all, and so includes cards that are added later."""
        chosen: list[str] = self.cleaned_data["gpu_uuids"]
        return None if set(chosen) == self.present.keys() else chosen


class WindowForm(GpuChoiceForm):
    tab: str
    first_day: date | None = None
    """Of the weeks to preview."""

    timezone = ParsedField(parse_zone, label="Time zone", required=True, initial=timezone.get_current_timezone_name)

    def clean_gpu_uuids(self) -> list[str] | None:
        """A card that is missing now was not offered to be ticked, and must not be lent when it comes back."""
        chosen = self.cleaned_data["gpu_uuids"]
        is_lent = self.data.get("kind", Window.Kind.LEND) == Window.Kind.LEND
        return chosen if is_lent and chosen and len(chosen) < len(self.host.gpus.all()) else super().clean_gpu_uuids()

    def prepare(self) -> Change:
        raise NotImplementedError

    @property
    def _common(self) -> dict[str, Any]:
        asked = self.cleaned_data
        kind = asked.get("kind", Window.Kind.LEND)
        return {"kind": kind, "timezone": asked["timezone"].key, "gpu_uuids": asked["gpu_uuids"]}

    def _creating(self, times: list[dict[str, str]], replacing: list[Window]) -> Change:
        drafts = [validated(WindowBodySerializer, self._common | each, self.request, partial=True) for each in times]
        return lambda: windows.create(user_of(self.request), self.host, drafts, replacing=replacing)[1]


class WeeklyForm(WindowForm):
    tab = "weekly"
    cells = ""
    """For the grid: a 1 for each hour of the week that is lent."""

    hours = forms.CharField(
        label="The same in words",
        help_text="Words can have minutes. Painting keeps only whole hours.",
        required=False,
        widget=forms.TextInput({"placeholder": "Mon-Fri 19:00-08:00; Sat-Sun", "spellcheck": "false"}),
    )
    keep = forms.BooleanField(label="Add these to its present weekly hours, and do not replace them", required=False)

    def __init__(self, request: HttpRequest, host: Host) -> None:
        super().__init__(request, host)
        self.earlier = [w for w in host_records.windows(host) if w.kind == Window.Kind.LEND and w.weekly]
        if len({(window.timezone, str(window.gpu_uuids)) for window in self.earlier}) == 1:
            first, hours = self.earlier[0], spell_weekly(filter(None, (window.weekly for window in self.earlier)))
            self.initial = {"hours": hours, "timezone": first.timezone, "gpu_uuids": first.gpu_uuids or [*self.present]}
        elif self.earlier:  # one grid cannot show them
            self.initial = {**self.initial, "keep": True, "timezone": self.earlier[-1].timezone}

    def prepare(self) -> Change:
        asked = self.cleaned_data
        weekly = parse_weekly(asked["hours"], datetime.now(asked["timezone"]).date()) if asked["hours"] else []
        self.cells = "".join("01"[any(window.covers(hour) for window in weekly)] for hour in range(7 * 24))
        times = [{"start": w.start.isoformat(), "end": w.end.isoformat(), "rrule": w.rrule} for w in weekly]
        self.replaced = [] if asked["keep"] else self.earlier
        return self._creating(times, self.replaced)


class OnceForm(WindowForm):
    tab = "once"

    kind = forms.ChoiceField(label="What for", choices=_KINDS)
    # Wall-clock time in the window's zone, which need not be the viewer's.
    start = forms.CharField(label="From", widget=forms.TextInput({"type": "datetime-local"}))
    end = forms.CharField(label="Until", widget=forms.TextInput({"type": "datetime-local"}))

    def prepare(self) -> Change:
        change = self._creating([{name: self.cleaned_data[name] for name in ("start", "end")}], [])
        self.first_day = datetime.fromisoformat(self.cleaned_data["start"]).date() - timedelta(days=3)
        return change


class CalendarForm(WindowForm):
    tab = "calendar"

    kind = forms.ChoiceField(label="What its events are for", choices=_KINDS)
    file = forms.FileField(
        label="Calendar",
        widget=forms.FileInput({"accept": ".ics,text/calendar"}),
        help_text="An .ics file. It replaces the last one with the same name.",
    )

    def prepare(self) -> Change:
        file = self.cleaned_data["file"]
        window = windows.read_calendar(self.host, file.read(), calendar=PurePath(file.name).stem[:100], **self._common)
        self.first_day = window.first_start.date() - timedelta(days=3)
        return partial(windows.import_calendar, user_of(self.request), window)
