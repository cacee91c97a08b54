"""The scheduler, which takes a fleet and requests, and returns bookings or the reasons why there are none.

It uses no Django, reads no clock and does no I/O. Start reading at `planning.plan` and `placement.place`.
"""

from scheduler import standby
from scheduler.advice import Advice, Start
from scheduler.bounds import MAX_RESTARTS, Distribution, Length
from scheduler.calendar import Calendar, Held
from scheduler.fairness import OVERDUE_SECONDS
from scheduler.fleet import Fleet
from scheduler.lengthening import room_after, run_on, stretch
from scheduler.packing import Mix, Shape
from scheduler.pieces import pieces
from scheduler.placement import offers, place
from scheduler.planning import Plan, Ranking, plan
from scheduler.promises import bound_by_promise, latest_start
from scheduler.reclaiming import cheapest_gpus
from scheduler.refusals import Obstacles, Refusal, longest_turnover_seconds, never_fits
from scheduler.risk import SNAPSHOT_SECONDS, losses_per_day
from scheduler.rules import Order, Rules
from scheduler.shorter_bookings import settle
from scheduler.types import CPUS_ONLY, NO_GPU, Booking, Gpu, Host, Request, RunTime, Waiting

__all__ = [
    "CPUS_ONLY",
    "MAX_RESTARTS",
    "NO_GPU",
    "OVERDUE_SECONDS",
    "SNAPSHOT_SECONDS",
    "Advice",
    "Booking",
    "Calendar",
    "Distribution",
    "Fleet",
    "Gpu",
    "Held",
    "Host",
    "Length",
    "Mix",
    "Obstacles",
    "Order",
    "Plan",
    "Ranking",
    "Refusal",
    "Request",
    "Rules",
    "RunTime",
    "Shape",
    "Start",
    "Waiting",
    "bound_by_promise",
    "cheapest_gpus",
    "latest_start",
    "longest_turnover_seconds",
    "losses_per_day",
    "never_fits",
    "offers",
    "pieces",
    "place",
    "plan",
    "room_after",
    "run_on",
    "settle",
    "standby",
    "stretch",
]
