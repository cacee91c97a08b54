from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone

from gputide.core.instants import parse_zone
from gputide.core.units import parse_duration, parse_size
from gputide.core.weekly import parse_weekly
from reservations.models import Gpu, Host, Reclaim, Window
from reservations.web.forms import Form, ParsedField, local_time_input


class AddHostForm(Form):
    name = forms.CharField(max_length=64, widget=forms.TextInput({"placeholder": "lab-1"}))


class OfferForm(Form):
    cpus = forms.IntegerField(label="CPUs", required=False, widget=forms.NumberInput({"placeholder": "all"}))
    memory_mib = ParsedField(parse_size, label="Memory", example="all")
    turnover_seconds = forms.IntegerField(label="Turnover, s")
    gpu_shares = forms.BooleanField(label="Lend shares of a GPU", required=False)

    @classmethod
    def of(cls, host: Host, data: Any = None) -> "OfferForm":
        memory = host.offered_memory_mib
        spelled = memory and (f"{memory // 1024}G" if memory % 1024 == 0 else f"{memory}M")
        return cls(
            data,
            initial={
                "cpus": host.offered_cpus,
                "memory_mib": spelled,
                "turnover_seconds": host.turnover_seconds,
                "gpu_shares": host.gpu_shares,
            },
        )


class GpuChoiceForm(Form):
    gpu_uuids = forms.MultipleChoiceField(
        label="GPUs", required=False, widget=forms.CheckboxSelectMultiple, help_text="None ticked means all."
    )

    def __init__(self, host: Host, data: Any = None) -> None:
        super().__init__(data)
        present = [(gpu.uuid, str(gpu)) for gpu in host.gpus.all() if gpu.status != Gpu.Status.MISSING]
        self.fields["gpu_uuids"].choices = present  # type: ignore[attr-defined]

    def clean_gpu_uuids(self) -> list[str] | None:
        return self.cleaned_data["gpu_uuids"] or None


class WindowForm(GpuChoiceForm):
    kind = forms.ChoiceField(choices=[(Window.Kind.LEND, "Lend"), (Window.Kind.BLACKOUT, "Black out")])
    hours = forms.CharField(
        label="Every week",
        required=False,
        widget=forms.TextInput({"placeholder": "Mon-Sun 19:00-08:00; Sat-Sun"}),
        help_text="Days and hours, or “always”.",
    )
    # Wall-clock time in the window's zone, which need not be the viewer's.
    start = forms.CharField(label="Or once, from", required=False, widget=local_time_input())
    end = forms.CharField(label="until", required=False, widget=local_time_input())
    timezone = ParsedField(parse_zone, label="Time zone", required=True, initial=timezone.get_current_timezone_name)

    def clean(self) -> None:
        given = [bool(self.cleaned_data.get(name)) for name in ("hours", "start", "end")]
        if given not in ([True, False, False], [False, True, True]):
            raise forms.ValidationError("Give either weekly hours, or a start and an end.")

    def bodies(self) -> list[dict[str, Any]]:
        data = self.cleaned_data
        zone: ZoneInfo = data["timezone"]
        common = {"kind": data["kind"], "timezone": zone.key, "gpu_uuids": data["gpu_uuids"]}
        if not data["hours"]:
            return [common | {"start": data["start"], "end": data["end"]}]
        return [
            common | {"start": window.start.isoformat(), "end": window.end.isoformat(), "rrule": window.rrule}
            for window in parse_weekly(data["hours"], datetime.now(zone).date())
        ]


class ReclaimForm(GpuChoiceForm):
    mode = forms.ChoiceField(label="Running tasks", choices=Reclaim.Mode.choices, initial=Reclaim.Mode.NOTICE)
    notice_seconds = ParsedField(parse_duration, label="Notice period", example="5m")
    until = forms.DateTimeField(
        required=False,
        widget=local_time_input(),
        help_text="By default, the end of the current or coming lent stretch.",
    )

    def body(self) -> dict[str, Any]:
        until = self.cleaned_data["until"]
        fields = self.cleaned_data | {"until": until and until.isoformat()}
        return {name: value for name, value in fields.items() if value is not None}
