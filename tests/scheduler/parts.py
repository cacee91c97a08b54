"""Short ways to write hosts, bookings and requests."""

from gputide.core.spans import Span
from scheduler import Booking, Calendar, Fleet, Gpu, Host, Request, RunTime


def host(name="h", kinds=("A",), lent=((0, 1000),), bookings=(), busy=False, card_mib=24576, **fields):
    """A calendar. Its GPUs are h0, h1 and so on."""
    spans = tuple(Span(*span) for span in lent)
    gpus = tuple(Gpu(f"{name}{number}", kind, card_mib, spans, busy) for number, kind in enumerate(kinds))
    return Calendar.of(Host(name, **{"cpus": 8, "memory_mib": 1000} | fields, gpus=gpus), bookings)


def fleet(*calendars):
    return Fleet(calendars)


def ask(seconds=100, task="new", floors=(), least=None, **fields):
    times = seconds if isinstance(seconds, dict) else {"A": seconds}
    return Request(task, {kind: RunTime(time, time, floors, least) for kind, time in times.items()}, **fields)


def booked(start, end, gpu="h0", task=None, cpus=1, memory_mib=1, **fields):
    return Booking(task or f"{gpu}@{start}", gpu[:-1], (gpu,), "A", cpus, memory_mib, start, end, end - start, **fields)
