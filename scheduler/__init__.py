"""A snapshot and requests in, a plan with reasons out. No Django, no clock and no I/O."""

from scheduler.calendar import Calendar
from scheduler.placement import offers, place
from scheduler.planning import Plan, Waiting, first_fit, plan, stretch
from scheduler.refusals import Refusal, never_fits
from scheduler.types import NO_GPU, Booking, Gpu, Host, Request, RunTime

__all__ = [
    "NO_GPU",
    "Booking",
    "Calendar",
    "Gpu",
    "Host",
    "Plan",
    "Refusal",
    "Request",
    "RunTime",
    "Waiting",
    "first_fit",
    "never_fits",
    "offers",
    "place",
    "plan",
    "stretch",
]
