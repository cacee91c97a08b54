"""The three forms that change a host's windows: weekly hours, a single time, and a calendar."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import PurePath
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils import timezone

from gputide.core.instants import parse_zone
from gputide.core.weekly import WeeklyWindow, parse_weekly, spell_weekly
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.windows import WindowBodySerializer
from reservations.models import Gpu, Host, Task, Window
from reservations.services.base.errors import Invalid
from reservations.services.hosts import host_records, windows
from reservations.services.lent_time import availability
from reservations.web.forms import Form, ParsedField, posted
from reservations.web.owners.affected_tasks import Change
from reservations.web.stale_forms import EditForm

_KIND_CHOICES = [(Window.Kind.BLACKOUT, "Black out: keep it for myself"), (Window.Kind.LEND, "Lend")]
_HOURS_IN_A_WEEK = 7 * 24
_PREVIEW_LEAD = timedelta(days=3)
_MAX_CALENDAR_NAME_LENGTH = 100


class GpuChoiceForm(Form):
    """A form with a checkbox for each GPU that a host reports."""

    gpu_uuids = forms.MultipleChoiceField(
        label="GPUs", widget=forms.CheckboxSelectMultiple, error_messages={"required": "Tick at least one."}
    )

    def __init__(self, request: HttpRequest, host: Host, data: Any = None) -> None:
        self.request = request
        self.host = host
        self.present_gpus = {gpu.uuid: str(gpu) for gpu in host.gpus.all() if gpu.status != Gpu.Status.MISSING}
        initial = {"gpu_uuids": list(self.present_gpus)}
        super().__init__(data or posted(request), request.FILES or None, initial=initial)
        self.set_choices("gpu_uuids", self.present_gpus.items())
        self.fields["gpu_uuids"].required = bool(self.present_gpus)

    def clean_gpu_uuids(self) -> list[str] | None:
        """Return None if every GPU is ticked. None stands for all GPUs, including those that are added later."""
        chosen: list[str] = self.cleaned_data["gpu_uuids"]
        return None if set(chosen) == self.present_gpus.keys() else chosen


class WindowForm(GpuChoiceForm):
    tab: str
    first_preview_day: date | None = None
    """The day on which the preview begins. None is today."""

    timezone = ParsedField(parse_zone, label="Time zone", required=True, initial=timezone.get_current_timezone_name)

    def __init__(self, request: HttpRequest, host: Host) -> None:
        super().__init__(request, host)
        self.windows = host_records.windows(host)
        self._lent_uuids = self._find_lent_gpu_uuids()
        self.initial["gpu_uuids"] = self._lent_uuids or list(self.present_gpus)

    def _find_lent_gpu_uuids(self) -> list[str]:
        """Return the GPUs that are lent, or that were, so that a new one does not lend a kept GPU by a slip."""
        time_ahead = availability.planning_range(timezone.now())
        lending_windows = [window for window in self.windows if window.kind == Window.Kind.LEND]
        coming_windows = [window for window in lending_windows if window.spans(time_ahead)]
        lent_uuids: set[str] = set()
        for window in coming_windows or lending_windows:
            lent_uuids.update(window.gpu_uuids or self.present_gpus)
        return [uuid for uuid in self.present_gpus if uuid in lent_uuids]

    def clean_gpu_uuids(self) -> list[str] | None:
        """Lend only the ticked GPUs if one is missing now. It had no checkbox, and must not be lent when it returns."""
        chosen: list[str] = self.cleaned_data["gpu_uuids"]
        is_lending = self.data.get("kind", Window.Kind.LEND) == Window.Kind.LEND
        if is_lending and 0 < len(chosen) < len(self.host.gpus.all()):
            return chosen
        if not is_lending and self._lent_uuids and set(chosen) >= set(self._lent_uuids):
            return None  # A blackout of all that is lent also keeps the GPUs that are lent later.
        return super().clean_gpu_uuids()

    def prepare_change(self) -> Change:
        """Check the windows that the form describes, and return the function that stores them."""
        raise NotImplementedError

    def _window_fields(self) -> dict[str, Any]:
        """Return the fields that all of the form's windows share."""
        return {
            "kind": self.cleaned_data.get("kind", Window.Kind.LEND),
            "timezone": self.cleaned_data["timezone"].key,
            "gpu_uuids": self.cleaned_data["gpu_uuids"],
        }

    def _prepare_new_windows(self, window_times: list[dict[str, str]], *, replacing: list[Window]) -> Change:
        bodies = [self._window_fields() | times for times in window_times]
        new_windows = [validated(WindowBodySerializer, body, self.request, partial=True) for body in bodies]

        def create_windows() -> list[Task]:
            _, affected = windows.create(user_of(self.request), self.host, new_windows, replacing=replacing)
            return affected

        return create_windows


class WeeklyForm(EditForm, WindowForm):
    tab = "weekly"
    cells = ""
    """The page's grid, with a character for each hour of the week: 1 if it is lent, and otherwise 0."""

    hours = forms.CharField(
        label="The same in words",
        help_text="Words can have minutes. Painting keeps only whole hours.",
        required=False,
        widget=forms.TextInput({"placeholder": "Mon-Fri 19:00-08:00; Sat-Sun", "spellcheck": "false"}),
    )
    keep = forms.BooleanField(label="Add these to its present weekly hours, and do not replace them", required=False)

    def __init__(self, request: HttpRequest, host: Host) -> None:
        super().__init__(request, host)
        self.weekly_windows = [window for window in self.windows if window.kind == Window.Kind.LEND and window.weekly]
        if self.weekly_windows:
            self.initial = self._initial_from_windows()

    def shown_values(self) -> object:
        return [(str(window), window.gpu_uuids) for window in self.weekly_windows]

    def _initial_from_windows(self) -> dict[str, Any]:
        """Show the present hours. If their zones or GPUs differ, one grid cannot show them, so offer to keep them."""
        zones_and_gpus = {(window.timezone, str(window.gpu_uuids)) for window in self.weekly_windows}
        if len(zones_and_gpus) > 1:
            return {**self.initial, "keep": True, "timezone": self.weekly_windows[-1].timezone}
        first_window = self.weekly_windows[0]
        return {
            "hours": spell_weekly(window.weekly for window in self.weekly_windows if window.weekly),
            "timezone": first_window.timezone,
            "gpu_uuids": first_window.gpu_uuids or list(self.present_gpus),
        }

    def prepare_change(self) -> Change:
        hours_text = self.cleaned_data["hours"]
        today = datetime.now(self.cleaned_data["timezone"]).date()
        new_hours = parse_weekly(hours_text, today) if hours_text else []
        self.cells = _grid_cells(new_hours)
        self.replaced_windows = [] if self.cleaned_data["keep"] else self.weekly_windows
        window_times = [
            {"start": weekly.start.isoformat(), "end": weekly.end.isoformat(), "rrule": weekly.rrule}
            for weekly in new_hours
        ]
        return self._prepare_new_windows(window_times, replacing=self.replaced_windows)


def _grid_cells(weekly_hours: Sequence[WeeklyWindow]) -> str:
    cells = []
    for hour in range(_HOURS_IN_A_WEEK):
        is_lent = any(weekly.covers(hour) for weekly in weekly_hours)
        cells.append("1" if is_lent else "0")
    return "".join(cells)


class OnceForm(WindowForm):
    tab = "once"

    kind = forms.ChoiceField(label="What for", choices=_KIND_CHOICES)
    # These are wall-clock times in the window's zone, which need not be the viewer's.
    start = forms.CharField(label="From", widget=forms.TextInput({"type": "datetime-local"}))
    end = forms.CharField(label="Until", widget=forms.TextInput({"type": "datetime-local"}))

    def prepare_change(self) -> Change:
        times = {"start": self.cleaned_data["start"], "end": self.cleaned_data["end"]}
        change = self._prepare_new_windows([times], replacing=[])
        end = datetime.fromisoformat(times["end"])
        if end.replace(tzinfo=end.tzinfo or self.cleaned_data["timezone"]) <= timezone.now():
            raise Invalid("end", "That time has passed, so this would change nothing.")
        self.first_preview_day = datetime.fromisoformat(times["start"]).date() - _PREVIEW_LEAD
        return change


class CalendarForm(WindowForm):
    tab = "calendar"
    warnings: list[str]

    kind = forms.ChoiceField(label="What its events are for", choices=_KIND_CHOICES)
    file = forms.FileField(
        label="Calendar",
        widget=forms.FileInput({"accept": ".ics,text/calendar"}),
        help_text="An .ics file. It replaces the last one with the same name.",
    )

    def prepare_change(self) -> Change:
        file = self.cleaned_data["file"]
        name = PurePath(file.name).stem[:_MAX_CALENDAR_NAME_LENGTH]
        window, self.warnings = windows.read_calendar(self.host, file.read(), calendar=name, **self._window_fields())
        self.first_preview_day = window.first_start.date() - _PREVIEW_LEAD
        return partial(windows.import_calendar, user_of(self.request), window)
