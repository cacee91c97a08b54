"""What the two networks see. Nothing here depends on a site's size, so a model outlives a change of hosts."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputide.core.units import DAY, HOUR
from predictor.demand import Series
from predictor.numpy_helpers import Array
from scheduler import Booking, Fleet, Request

HOURS_BACK, HOURS_AHEAD, HOURLY_INPUTS = 48, 12, 6
NO_FORECAST = np.zeros(HOURS_AHEAD)
_WEEK = 7 * DAY


class Windows(NamedTuple):
    inputs: Array
    """For each hour, the hours before it: their load, their arrivals, and their place in the day and the week."""
    peaks: Array
    """The highest load in each window, which is the unit of its inputs and of its forecast."""


def windows(series: Series, resource: int = 0) -> Windows:
    table = np.column_stack([series.demand[:, resource], series.arrivals[:, 1 + resource]])
    past = sliding_window_view(np.pad(table, ((HOURS_BACK, 0), (0, 0))), HOURS_BACK, axis=0)[:-1].swapaxes(1, 2)
    peaks = past.max(axis=1, keepdims=True)
    hours = series.start / HOUR + np.arange(len(series))[:, None] + np.arange(-HOURS_BACK, 0)
    angles = 2 * np.pi * hours[..., None] / (24, 168)
    return Windows(np.concatenate([past / peaks.clip(1e-9), np.sin(angles), np.cos(angles)], axis=2), peaks[:, 0, 0])


class Option(NamedTuple):
    """A place for a task, and how the hosts on offer would stand if it went there."""

    overload: float
    """How far the busiest is above their mean load, plus how much later than need be the task would finish."""
    underload: float
    """The share of their lent time in the next day that would be idle."""
    load: float
    """This host's booked GPU time, over what it lends in a week."""
    mean_load: float
    idle: float
    delay: float
    wait: float
    length: float
    booked_share: float
    width: float
    left_free: float
    is_default: float


def options(request: Request, choices: Sequence[Booking], fleet: Fleet, now: float) -> list[Option]:
    calendars, own = [fleet[booking.host] for booking in choices], [[booking] for booking in choices]
    booked = [calendar.bookings.values() for calendar in calendars]

    def shares(groups: Sequence[Iterable[Booking]], until: float, lent_until: float) -> Array:
        seconds = [sum(len(b.gpus) * max(0, min(b.end, until) - max(b.start, now)) for b in group) for group in groups]
        lent = [max(calendar.lent_within(now, lent_until).gpus, HOUR) for calendar in calendars]
        return np.asarray(np.divide(seconds, lent), dtype=float)

    # Row n is how all of them stand after choice n.
    loads = shares(booked, np.inf, now + _WEEK) + np.diag(shares(own, np.inf, now + _WEEK))
    idle = (1 - shares(booked, now + DAY, now + DAY) - np.diag(shares(own, now + DAY, now + DAY))).clip(0)
    soonest = min(map(request.expected_end, choices))
    found = []
    for n, (booking, calendar) in enumerate(zip(choices, calendars, strict=True)):
        cards, delay = max(len(calendar.host.gpus), 1), _days(request.expected_end(booking) - soonest)
        time = request.run_times[booking.kind]
        found.append(
            Option(
                overload=loads[n].max() - loads[n].mean() + delay,
                underload=idle[n].mean(),
                load=loads[n, n],
                mean_load=loads[n].mean(),
                idle=idle[n, n],
                delay=delay,
                wait=_days(booking.start - now),
                length=_days(time.expected_seconds),
                booked_share=booking.run_seconds / max(time.reserved_seconds, 1),
                width=request.gpus / cards,
                left_free=(calendar.room(booking.start).whole_gpus - request.gpus) / cards,
                is_default=n == 0,
            )
        )
    return found


def _days(seconds: float) -> float:
    return float(np.log1p(max(seconds, 0) / DAY))
