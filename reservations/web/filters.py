"""The tags and filters that every template has."""

import math
import re
from datetime import datetime
from functools import cache
from operator import attrgetter
from pathlib import Path

from django import forms, template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from gputide.core.instants import describe_instant
from gputide.core.protocol import Progress
from gputide.core.units import HOUR, describe_bytes, describe_duration, describe_mib, describe_progress
from reservations.messages import Message
from reservations.models import Reclaim
from reservations.services.base import clock
from reservations.services.lent_time.availability import Stretch

register = template.Library()

_NONE = "\N{EN DASH}"
_ICONS = Path(__file__).parents[1] / "static/vendor/tabler-icons"
_COLOURS = {
    "green": ("completed", "online", "free", "lend", "ok"),
    "blue": ("starting", "running", "finishing", "new"),
    "purple": ("scheduled",),
    "red": ("failed", "offline", "blackout", "closed"),
    "amber": ("timeout", "preempted", "unconfirmed", "stopping", "waiting", "no sandbox", "old"),
}


@register.filter
def when(instant: datetime | None) -> str:
    """Every page names the zone once."""
    return describe_instant(instant, timezone.localtime()).rpartition(" ")[0] if instant else _NONE


@register.filter
def next_minute(instant: datetime) -> datetime:
    return clock.instant(math.ceil(instant.timestamp() / 60) * 60)


@register.filter
def in_words(message: Message) -> str:
    """Put a message into words, with its times in the viewer's zone."""
    return message.in_words(when)


@register.filter
def last_line(text: str) -> str:
    return text.splitlines()[-1]


@register.filter
def duration(seconds: float | None) -> str:
    return _NONE if seconds is None else describe_duration(seconds)


@register.filter
def hours(seconds: float) -> str:
    return number(seconds / HOUR)


@register.filter
def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2 if value < 1 else 1):g}"


@register.filter
def percent(share: float | None) -> str:
    return _NONE if share is None else f"{share:.1%}"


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
    start = "now" if row.start <= timezone.now() else when(row.start)
    return f"from {start} on" if row.open_ended else f"{start} to {when(row.end)}"


@register.filter
def latest_of_each(reclaims: list[Reclaim]) -> list[Reclaim]:
    """Asking again for the same GPUs is the same take-back to its owner."""
    return list({frozenset(row.gpu_uuids): row for row in sorted(reclaims, key=attrgetter("created_at"))}.values())


@register.filter
def pairs(mapping: object) -> list[tuple[object, object]]:
    """`.items` would find a user's own key of that name first."""
    return list(mapping.items()) if isinstance(mapping, dict) else []


@register.filter
def with_whole_options(command: str) -> SafeString:
    """A browser would break a line after the dashes."""
    return mark_safe(re.sub(r"(?<!\S)--[\w-]{0,20}", r"<span>\g<0></span>", escape(command)))


@register.simple_tag
def badge(status: str) -> SafeString:
    colour = next((name for name, group in _COLOURS.items() if status in group), "grey")
    return format_html('<span class="pill {}">{}</span>', colour, status)


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    drawing = re.sub(r"\s+", " ", (_ICONS / f"{name}.svg").read_text()).strip()
    return mark_safe(drawing.replace("<svg ", '<svg aria-hidden="true" '))


@register.simple_tag(takes_context=True)
def nav_link(context: template.Context, name: str, label: str, icon_name: str) -> SafeString:
    url, path = reverse(name), context["request"].path
    current = "page" if path == url or (url != "/" and path.startswith(url)) else "false"
    return format_html('<a href="{}" aria-current="{}">{}{}</a>', url, current, icon(icon_name), label)


@register.inclusion_tag("web/parts/live.html", takes_context=True)
def live(context: template.Context, *ids: str, every: int = 3, url: str = "") -> dict[str, object]:
    """Keep the elements with these ids up to date, for as long as the page has this tag."""
    return {"ids": ["bell", "unread", *ids], "every": every, "url": url or context["request"].get_full_path()}


@register.filter
def control(field: forms.BoundField) -> str:
    """A field's widget, with Tabler's classes."""
    classes = {
        "checkbox": "form-check-input",
        "select": "form-select",
        "quickselect": "form-select",
        "radioselect": "",
        "checkboxselectmultiple": "",
    }
    name = classes.get(field.widget_type, "form-control")
    return field.as_widget(attrs={"class": f"{name} is-invalid" if field.errors else name})
