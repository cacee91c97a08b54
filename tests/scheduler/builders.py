"""Short ways to make hosts, bookings and requests."""

from gputide.core.spans import Span
from scheduler import Booking, Calendar, Fleet, Gpu, Host, Request, RunTime, Waiting


def make_calendar(name="h", kinds="A", lent=((0, 1000),), bookings=(), busy=False, card_mib=24576, **fields):
    """Make a host with a GPU for each of `kinds`. The GPUs of host "h" are h0, h1 and so on."""
    spans = tuple(Span(start, end) for start, end in lent)
    gpus = tuple(Gpu(f"{name}{number}", kind, card_mib, spans, busy) for number, kind in enumerate(kinds))
    fields = {"cpus": 8, "memory_mib": 1000} | fields
    return Calendar.of(Host(name, gpus=gpus, **fields), bookings)


def make_fleet(*calendars):
    return Fleet(calendars)


def make_request(seconds=100, task="new", floors=(), least=None, **fields):
    """Make a request. `seconds` is its run time on GPUs of kind A, or a dict of run times by kind."""
    seconds_by_kind = seconds if isinstance(seconds, dict) else {"A": seconds}
    run_times = {kind: RunTime(time, time, floors, least) for kind, time in seconds_by_kind.items()}
    return Request(task, run_times, **fields)


def make_booking(start, end, gpu="h0", task=None, cpus=1, memory_mib=1, **fields):
    return Booking(
        task=task or f"{gpu}@{start}",
        host=gpu[:-1],
        gpus=(gpu,),
        kind="A",
        cpus=cpus,
        memory_mib=memory_mib,
        start=start,
        end=end,
        run_seconds=end - start,
        **fields,
    )


def make_waiting(booking, start_by):
    request = make_request(booking.run_seconds, booking.task, start_by=start_by, memory_mib=1)
    return Waiting(request, booking)
