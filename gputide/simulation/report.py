"""A replay as one HTML page, which needs no network and no script."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from html import escape
from importlib.resources import files
from string import Template

from gputide.core.instants import parse_zone
from gputide.core.units import DAY, counted, describe_duration
from gputide.simulation import wording
from gputide.simulation.replay import Replay

_MAX_GPUS, _MAX_DATES = 128, 30
_WIDTH, _MARGIN, _TOP, _ROW, _GAP = 1500, 70, 24, 9, 6


def page(source: str, results: Mapping[str, Replay]) -> str:
    first = next(iter(results.values()))
    scene, zone = first.scene, parse_zone(first.scene.zone)
    start, end = (datetime.fromtimestamp(instant, zone) for instant in first.period)
    rows = wording.rows([result.figures for result in results.values()])
    return Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).substitute(
        title=escape(f"Replay of {source}"),
        summary=escape(
            f"{start:%d %b %Y} to {end:%d %b %Y}, on {counted(len(scene.gpus_by_host), 'host')} with "
            f"{counted(sum(scene.gpus_by_host), 'simulated GPU')}. "
            f"{scene.resumable_share:.0%} of the tasks are resumable."
        ),
        headings="".join(f"<th>{escape(label)}</th>" for label in results),
        rows="\n".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows),
        timelines="\n".join(part for label, result in results.items() for part in _timeline(label, result)),
    )


def _timeline(label: str, result: Replay) -> Iterator[str]:
    scene, period = result.scene, result.period

    def x(instant: float) -> float:
        return _MARGIN + (instant - period.start) / (period.end - period.start) * (_WIDTH - _MARGIN)

    def bar(kind: str, start: float, end: float, y: int, height: int, title: str = "") -> str:
        place = f'x="{x(start):.1f}" y="{y}" width="{max(x(end) - x(start), 0.3):.1f}" height="{height}"'
        return f'<rect class="{kind}" {place}>{f"<title>{escape(title)}</title>" if title else ""}</rect>'

    tops, bottom, shown = {}, _TOP, 0
    for host in sorted((calendar.host for calendar in result.site.fleet), key=lambda host: (len(host.id), host.id)):
        if shown < _MAX_GPUS:
            tops[host.id] = bottom
            bottom, shown = bottom + _ROW * len(host.gpus) + _GAP, shown + len(host.gpus)
    cut = f" The first {shown} GPUs are shown." if shown < sum(scene.gpus_by_host) else ""
    yield f"<h2>{escape(label)}</h2><p>Lent {escape(scene.windows)} ({escape(scene.zone)}).{cut}</p>"
    yield f'<div class="scroll"><svg viewBox="0 0 {_WIDTH} {bottom}" role="img" aria-label="What ran on each GPU">'
    yield from (bar("lent", span.start, span.end, _TOP - 3, bottom - _TOP) for span in result.lent)
    yield from (f'<text x="{x(day.timestamp()):.1f}" y="14">| {day:%d %b}</text>' for day in _dates(result))
    yield from (f'<text x="0" y="{top + _ROW}">{escape(name)}</text>' for name, top in tops.items())
    for attempt in result.site.attempts:
        booking, task = attempt.booking, attempt.task
        who = " ".join(filter(None, (task.job.user, task.job.workload)))
        title = f"Task {int(task.id) + 1} {who}: {describe_duration(attempt.worked_seconds)}, {attempt.ending}"
        for gpu in booking.gpus if booking.host in tops else ():
            yield bar(
                attempt.ending, booking.start, attempt.left_at, tops[booking.host] + _ROW * int(gpu), _ROW - 1, title
            )
    yield "</svg></div>"


def _dates(result: Replay) -> Iterator[datetime]:
    zone, period = parse_zone(result.scene.zone), result.period
    step = timedelta(days=1 + (period.end - period.start) // DAY // _MAX_DATES)
    day = datetime.combine(datetime.fromtimestamp(period.start, zone).date() + timedelta(days=1), time(), zone)
    while day.timestamp() < period.end:
        yield day
        day += step
