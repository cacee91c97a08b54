"""The inputs of the two networks. None depends on a site's size, so a model outlives a change of hosts."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputide.core.units import DAY, HOUR
from predictor.demand import Series
from predictor.demand.series import HOURS_PER_DAY, HOURS_PER_WEEK
from predictor.numpy_helpers import Array
from scheduler import Booking, Calendar, Fleet, Request

HOURS_BACK = 48
HOURS_AHEAD = 12
HOURLY_INPUTS = 6
NO_FORECAST = np.zeros(HOURS_AHEAD)
LEAST_PEAK = 1e-9
"""What to divide by in place of a peak of 0."""

_WEEK = 7 * DAY


class Windows(NamedTuple):
    """The forecaster's inputs, with a window for each hour of a series."""

    inputs: Array
    """For each hour, the hours before it: their load, their arrivals, and their place in the day and the week."""
    peaks: Array
    """The highest load in each window, which is the unit of its inputs and of its forecast."""


def windows(series: Series, resource: int = 0) -> Windows:
    load_and_arrivals = np.column_stack([series.demand[:, resource], series.arrivals[:, 1 + resource]])
    padded = np.pad(load_and_arrivals, ((HOURS_BACK, 0), (0, 0)))
    # The axes are the hour to forecast, the hour before it, and the input.
    past = sliding_window_view(padded, HOURS_BACK, axis=0)[:-1].swapaxes(1, 2)
    peaks = past.max(axis=1, keepdims=True)
    past_hours = series.start / HOUR + np.arange(len(series))[:, None] + np.arange(-HOURS_BACK, 0)
    angles = 2 * np.pi * past_hours[..., None] / (HOURS_PER_DAY, HOURS_PER_WEEK)
    inputs = np.concatenate([past / peaks.clip(LEAST_PEAK), np.sin(angles), np.cos(angles)], axis=2)
    return Windows(inputs, peaks=peaks[:, 0, 0])


class Option(NamedTuple):
    """A place for a task, and how the hosts on offer would stand if it went there. Times are in log days."""

    overload: float
    """How far the busiest host is above the mean load, plus `delay`."""
    underload: float
    """The hosts' mean of `idle`."""
    load: float
    """This host's booked GPU time, over what it lends in a week."""
    mean_load: float
    idle: float
    """The share of this host's lent time in the next day that would be idle."""
    delay: float
    """How much later the task would finish than in the quickest place."""
    wait: float
    length: float
    booked_share: float
    width: float
    left_free: float
    is_default: float


def describe_options(request: Request, choices: Sequence[Booking], fleet: Fleet, now: float) -> list[Option]:
    calendars = [fleet[booking.host] for booking in choices]
    # In these two tables, row n has every host as it would stand after choice n.
    booked_in_all, added_in_all = _booked_shares(calendars, choices, now, until=np.inf, lent_until=now + _WEEK)
    loads = booked_in_all + np.diag(added_in_all)
    booked_today, added_today = _booked_shares(calendars, choices, now, until=now + DAY, lent_until=now + DAY)
    idle = (1 - booked_today - np.diag(added_today)).clip(0)

    soonest_end = min(request.expected_end(booking) for booking in choices)
    options = []
    for n, (booking, calendar) in enumerate(zip(choices, calendars, strict=True)):
        gpu_count = max(len(calendar.host.gpus), 1)
        delay = _log_days(request.expected_end(booking) - soonest_end)
        time = request.run_times[booking.kind]
        option = Option(
            overload=loads[n].max() - loads[n].mean() + delay,
            underload=idle[n].mean(),
            load=loads[n, n],
            mean_load=loads[n].mean(),
            idle=idle[n, n],
            delay=delay,
            wait=_log_days(booking.start - now),
            length=_log_days(time.expected_seconds),
            booked_share=booking.run_seconds / max(time.reserved_seconds, 1),
            width=request.gpus / gpu_count,
            left_free=(calendar.room(booking.start).whole_gpus - request.gpus) / gpu_count,
            is_default=n == 0,
        )
        options.append(option)
    return options


def _booked_shares(
    calendars: Sequence[Calendar], choices: Sequence[Booking], now: float, *, until: float, lent_until: float
) -> tuple[Array, Array]:
    """Return the GPU time that is booked on each host, and that its choice would add, as shares of its lent time."""
    lent = np.array([max(calendar.lent_within(now, lent_until).gpus, HOUR) for calendar in calendars], dtype=float)
    booked = np.array([_gpu_seconds(calendar.bookings.values(), now, until) for calendar in calendars], dtype=float)
    added = np.array([_gpu_seconds([choice], now, until) for choice in choices], dtype=float)
    return booked / lent, added / lent


def _gpu_seconds(bookings: Iterable[Booking], since: float, until: float) -> float:
    return sum(len(booking.gpus) * max(0, min(booking.end, until) - max(booking.start, since)) for booking in bookings)


def _log_days(seconds: float) -> float:
    return float(np.log1p(max(seconds, 0) / DAY))
