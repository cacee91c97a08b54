"""The tags and filters that every template has."""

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
from gputide.core.reason_codes import Reason
from gputide.core.units import HOUR, describe_bytes, describe_duration, describe_mib, describe_progress
from gputide.templates.parameters import spell_value
from reservations.messages import Message
from reservations.messages.page_words import PAGE_WORDS
from reservations.models import Host, Reclaim, Task
from reservations.services.lent_time.availability import Stretch

register = template.Library()

_LARGEST_COUNT = 10**10

_NO_VALUE = "\N{EN DASH}"
_ICON_FOLDER = Path(__file__).parents[1] / "static/vendor/tabler-icons"
_STATUSES_BY_COLOUR = {
    "green": ("completed", "online", "free", "lend", "ok"),
    "blue": ("starting", "running", "finishing", "new"),
    "purple": ("scheduled", "paused"),
    "red": ("failed", "offline", "blackout", "closed", "withdrawn"),
    "amber": ("timeout", "preempted", "unconfirmed", "stopping", "waiting", "no sandbox", "old"),
}
_WIDGET_CLASSES = {
    "checkbox": "form-check-input",
    "select": "form-select",
    "quickselect": "form-select",
    "radioselect": "",
    "checkboxselectmultiple": "",
}
_LONG_OPTION = re.compile(r"(?<!\S)--[\w-]{0,20}")


@register.filter
def when(instant: datetime | None) -> str:
    """Write a time in the viewer's zone. The zone's name is left out, because every page names it once."""
    if not instant:
        return _NO_VALUE
    time_and_zone = describe_instant(instant, timezone.localtime())
    time_text, _, _zone = time_and_zone.rpartition(" ")
    return time_text


@register.filter
def in_words(message: Message) -> str:
    """Put a message into a page's words, with its times in the viewer's zone."""
    return message.in_words(_when_to_the_minute, PAGE_WORDS)


def _when_to_the_minute(instant: datetime) -> str:
    """A message keeps its times to the minute, so their seconds would be made up."""
    return re.sub(r"(\d\d:\d\d):00$", r"\1", when(instant))


@register.filter
def last_line(text: str) -> str:
    return text.splitlines()[-1]


@register.filter
def duration(seconds: float | None) -> str:
    return _NO_VALUE if seconds is None else describe_duration(seconds)


@register.filter
def hours(seconds: float) -> str:
    return number(seconds / HOUR)


@register.filter
def number(value: float) -> str:
    """Write a number with more decimals the smaller it is."""
    if value >= 100:
        return f"{value:,.0f}"
    decimals = 2 if value < 1 else 1
    return f"{round(value, decimals):g}"


@register.filter
def figure(value: float) -> str:
    """Write a measured value of any size with four digits, and a count in full."""
    is_count = abs(value) < _LARGEST_COUNT and value == round(value)
    return f"{value:,.0f}" if is_count else f"{value:.4g}"


@register.filter
def percent(share: float | None) -> str:
    return _NO_VALUE if share is None else f"{share:.1%}"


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
def stretch(lent: Stretch) -> str:
    start = "now" if lent.start <= timezone.now() else when(lent.start)
    if lent.open_ended:
        return f"from {start} on"
    return f"{start} to {when(lent.end)}"


@register.filter
def latest_of_each(reclaims: list[Reclaim]) -> list[Reclaim]:
    """Keep the latest reclaim of each set of GPUs, because an owner who asks again means the same reclaim."""
    oldest_first = sorted(reclaims, key=attrgetter("created_at"))
    latest_by_gpus = {frozenset(reclaim.gpu_uuids): reclaim for reclaim in oldest_first}
    return list(latest_by_gpus.values())


@register.filter
def gpus_of(reclaim: Reclaim, host: Host) -> str:
    return host.name_gpus(reclaim.gpu_uuids)


@register.filter
def as_typed(value: object) -> str:
    return spell_value(value)


@register.filter
def pairs(mapping: object) -> list[tuple[object, object]]:
    """Return a dict's items. In a template, `.items` would first find a key of that name, which a user can choose."""
    return list(mapping.items()) if isinstance(mapping, dict) else []


@register.filter
def with_whole_options(command: str) -> SafeString:
    """Wrap each option of a command in a span. Otherwise a browser would break the line after its dashes."""
    return mark_safe(_LONG_OPTION.sub(r"<span>\g<0></span>", escape(command)))


@register.simple_tag
def badge(status: str) -> SafeString:
    return format_html('<span class="pill {}">{}</span>', _status_colour(status), status)


@register.simple_tag
def task_badge(task: Task) -> SafeString:
    return badge("paused" if task.reason == Reason.PAUSED else task.state)


def _status_colour(status: str) -> str:
    for colour, statuses in _STATUSES_BY_COLOUR.items():
        if status in statuses:
            return colour
    return "grey"


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    svg = (_ICON_FOLDER / f"{name}.svg").read_text()
    one_line = " ".join(svg.split())
    return mark_safe(one_line.replace("<svg ", '<svg aria-hidden="true" '))


@register.simple_tag(takes_context=True)
def nav_link(context: template.Context, name: str, label: str, icon_name: str) -> SafeString:
    url = reverse(name)
    path = context["request"].path
    is_below_url = url != "/" and path.startswith(url)
    current = "page" if path == url or is_below_url else "false"
    return format_html('<a href="{}" aria-current="{}">{}{}</a>', url, current, icon(icon_name), label)


@register.inclusion_tag("web/parts/live.html", takes_context=True)
def live(context: template.Context, *ids: str, every: int = 3, url: str = "") -> dict[str, object]:
    """Keep the elements with these ids up to date, for as long as the page has this tag."""
    return {"ids": ["bell", "unread", *ids], "every": every, "url": url or context["request"].get_full_path()}


@register.filter
def control(field: forms.BoundField) -> str:
    """Render a field's widget with Tabler's classes."""
    css_class = _WIDGET_CLASSES.get(field.widget_type, "form-control")
    if field.errors:
        css_class += " is-invalid"
    return field.as_widget(attrs={"class": css_class})
