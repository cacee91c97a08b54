from datetime import datetime

from django import forms, template
from django.utils import timezone

from gputide.core.instants import describe_instant
from gputide.core.protocol import Progress
from gputide.core.units import describe_bytes, describe_duration, describe_mib, describe_progress
from reservations.services.lent import Stretch

register = template.Library()

_COLOURS = {
    "green": ("completed", "online", "ok", "free"),
    "blue": ("starting", "running", "finishing"),
    "red": ("failed", "offline", "missing", "withdrawn"),
    "orange": ("timeout", "preempted", "busy", "unknown", "unconfirmed", "stopping"),
}


@register.filter
def when(instant: datetime | None) -> str:
    return describe_instant(instant, timezone.localtime()) if instant else "\N{EN DASH}"


@register.filter
def duration(seconds: float | None) -> str:
    return "\N{EN DASH}" if seconds is None else describe_duration(seconds)


@register.filter
def progress(value: Progress) -> str:
    return describe_progress(value.done, value.total)


@register.filter
def mib(size: int | None) -> str:
    return describe_mib(size) if isinstance(size, int) else "unknown"


@register.filter
def size(size_bytes: int) -> str:
    return describe_bytes(size_bytes)


@register.filter
def reading(value: object, unit: str) -> str:
    return f"{value:.0f} {unit}" if isinstance(value, int | float) else "unknown"


@register.filter
def stretch(row: Stretch) -> str:
    return f"from {when(row.start)} on" if row.open_ended else f"{when(row.start)} to {when(row.end)}"


@register.inclusion_tag("web/parts/badge.html")
def badge(status: str) -> dict[str, str]:
    return {
        "status": status,
        "colour": next((name for name, group in _COLOURS.items() if status in group), "secondary"),
    }


@register.filter
def control(field: forms.BoundField) -> str:
    """A field's widget, with Tabler's classes."""
    classes = {"checkbox": "form-check-input", "select": "form-select", "radioselect": "", "checkboxselectmultiple": ""}
    name = classes.get(field.widget_type, "form-control")
    return field.as_widget(attrs={"class": f"{name} is-invalid" if field.errors else name})
