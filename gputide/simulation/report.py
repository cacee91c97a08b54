"""Showing replays as one HTML page, which needs no network and no script."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from html import escape
from importlib.resources import files
from string import Template

from gputide.core.instants import parse_zone
from gputide.core.spans import Span
from gputide.core.units import DAY, counted, describe_duration
from gputide.simulation import wording
from gputide.simulation.replay import Replay
from gputide.simulation.tasks import Attempt

_MAX_GPUS = 128
_MAX_DATES = 30

# These lengths are in the units of the SVG's view box.
_WIDTH = 1500
_LEFT_MARGIN = 70
_TOP_MARGIN = 24
_DATE_BASELINE = 14
_ROW_HEIGHT = 9
_HOST_GAP = 6
_MIN_BAR_WIDTH = 0.3


def page(source: str, results: Mapping[str, Replay], pause_gain: str = "") -> str:
    """Return a page with a table of the replays' figures, and a timeline for each.

    `source` names the history, and `pause_gain` says what setting memory aside for paused tasks gains.
    """
    replays = list(results.values())
    table_rows = []
    for row in wording.rows([replay.figures for replay in replays]):
        cells = "".join(f"<td>{escape(cell)}</td>" for cell in row)
        table_rows.append(f"<tr>{cells}</tr>")
    timeline_lines: list[str] = []
    for label, replay in results.items():
        timeline_lines += _timeline(label, replay)
    template = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(f"Replay of {source}"),
        summary=escape(_summary(replays[0])),
        pause_gain=escape(pause_gain),
        headings="".join(f"<th>{escape(label)}</th>" for label in results),
        rows="\n".join(table_rows),
        timelines="\n".join(timeline_lines),
    )


def _summary(replay: Replay) -> str:
    scene = replay.scene
    zone = parse_zone(scene.zone)
    start = datetime.fromtimestamp(replay.period.start, zone)
    end = datetime.fromtimestamp(replay.period.end, zone)
    hosts = counted(len(scene.gpus_by_host), "host")
    gpus = counted(sum(scene.gpus_by_host), "simulated GPU")
    summary = (
        f"{start:%d %b %Y} to {end:%d %b %Y}, on {hosts} with {gpus}. "
        f"{scene.resumable_share:.0%} of the tasks are resumable."
    )
    if scene.reclaims_per_week:
        summary += f" Owners take their hosts back at random, at a rate of {scene.reclaims_per_week:g} a week for each."
    if scene.failed_pause_share:
        summary += f" {100 * scene.failed_pause_share:g}% of pauses fail."
    return summary


def _timeline(label: str, replay: Replay) -> Iterator[str]:
    """Yield the lines of a heading and of a chart with a row for each GPU."""
    scene = replay.scene
    period = replay.period
    top_by_host, height, shown_gpus = _lay_out_hosts(replay)

    note = ""
    if scene.keep_paused:
        note += f" Each host has room for {counted(scene.keep_paused, 'paused task')}."
    if shown_gpus < sum(scene.gpus_by_host):
        note += f" The first {shown_gpus} GPUs are shown."
    yield f"<h2>{escape(label)}</h2><p>Lent {escape(scene.windows)} ({escape(scene.zone)}).{note}</p>"
    yield f'<div class="scroll"><svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="What ran on each GPU">'
    for host_id, top in top_by_host.items():
        host_height = _ROW_HEIGHT * len(replay.site.fleet[host_id].host.gpus) + _HOST_GAP
        for span in replay.lent_by_host[host_id]:
            yield _bar("lent", span, period, top=top - _HOST_GAP // 2, height=host_height)
    for day in _labelled_days(replay):
        yield f'<text x="{_x(day.timestamp(), period):.1f}" y="{_DATE_BASELINE}">| {day:%d %b}</text>'
    for host_id, top in top_by_host.items():
        yield f'<text x="0" y="{top + _ROW_HEIGHT}">{escape(host_id)}</text>'
    for attempt in replay.site.attempts:
        booking = attempt.booking
        if booking.host not in top_by_host:
            continue
        span = Span(booking.start, attempt.left_at)
        for gpu_number in booking.gpus:
            top = top_by_host[booking.host] + _ROW_HEIGHT * int(gpu_number)
            yield _bar(attempt.ending, span, period, top=top, height=_ROW_HEIGHT - 1, tooltip=_tooltip(attempt))
    yield "</svg></div>"


def _lay_out_hosts(replay: Replay) -> tuple[dict[str, int], int, int]:
    """Return the top of each host that is shown, the chart's height, and the number of GPUs that are shown."""
    # Sorting by length first puts "host 2" before "host 10".
    hosts = sorted((calendar.host for calendar in replay.site.fleet), key=lambda host: (len(host.id), host.id))
    top_by_host = {}
    height = _TOP_MARGIN
    shown_gpus = 0
    for host in hosts:
        if shown_gpus >= _MAX_GPUS:
            break
        top_by_host[host.id] = height
        height += _ROW_HEIGHT * len(host.gpus) + _HOST_GAP
        shown_gpus += len(host.gpus)
    return top_by_host, height, shown_gpus


def _x(instant: float, period: Span) -> float:
    share_of_period = (instant - period.start) / (period.end - period.start)
    return _LEFT_MARGIN + share_of_period * (_WIDTH - _LEFT_MARGIN)


def _bar(css_class: str, span: Span, period: Span, *, top: int, height: int, tooltip: str = "") -> str:
    left = _x(span.start, period)
    width = max(_x(span.end, period) - left, _MIN_BAR_WIDTH)
    title = f"<title>{escape(tooltip)}</title>" if tooltip else ""
    return f'<rect class="{css_class}" x="{left:.1f}" y="{top}" width="{width:.1f}" height="{height}">{title}</rect>'


def _tooltip(attempt: Attempt) -> str:
    task = attempt.task
    if task.is_standby:
        subject = "A standby task"
    else:
        user_and_workload = " ".join(name for name in (task.job.user, task.job.workload) if name)
        subject = f"Task {int(task.id) + 1} {user_and_workload}"
    return f"{subject}: {describe_duration(attempt.worked_seconds)}, {attempt.ending}"


def _labelled_days(replay: Replay) -> Iterator[datetime]:
    """Yield the local midnights that get a label, spaced so that there are not too many."""
    period = replay.period
    zone = parse_zone(replay.scene.zone)
    day_count = (period.end - period.start) // DAY
    step = timedelta(days=1 + day_count // _MAX_DATES)
    first_date = datetime.fromtimestamp(period.start, zone).date()
    day = datetime.combine(first_date + timedelta(days=1), time(), zone)
    while day.timestamp() < period.end:
        yield day
        day += step
