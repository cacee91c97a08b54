"""Placement on small random fleets, compared with trying every place."""

from dataclasses import replace
from itertools import combinations, product

from hypothesis import given
from hypothesis import strategies as st

from gputide.core.spans import Span, merge
from scheduler import (
    Booking,
    Calendar,
    Fleet,
    Gpu,
    Host,
    place,
)
from tests.scheduler.builders import make_request

LAST_SECOND = 60
CARD_MIB = 40
LONGEST_PAUSE_SECONDS = 4

instants = st.integers(0, LAST_SECOND)
lent_times = st.lists(st.builds(Span, instants, instants), max_size=4).map(merge).map(tuple)
cards_of_a_host = st.lists(st.tuples(st.sampled_from("AB"), lent_times), min_size=1, max_size=4)
whole_card_requests = st.builds(
    make_request,
    st.fixed_dictionaries({"A": st.integers(1, 15), "B": st.integers(1, 15)}),
    gpus=st.integers(1, 2),
    cpus=st.integers(1, 3),
    memory_mib=st.integers(1, 6),
    not_before=st.integers(0, 20),
)
share_requests = st.builds(replace, whole_card_requests, gpus=st.just(1), share_mib=st.integers(1, CARD_MIB))
requests_and_pauses = st.tuples(whole_card_requests | share_requests, st.integers(0, LONGEST_PAUSE_SECONDS))


def calendar_with_cards(name, cards):
    gpus = tuple(Gpu(f"g{number}", kind, CARD_MIB, lent) for number, (kind, lent) in enumerate(cards))
    return Calendar.of(Host(name, cpus=4, memory_mib=8, gpus=gpus))


def is_overbooked_at(instant, host, bookings):
    active = [booking for booking in bookings if booking.start <= instant < booking.end]
    for gpu in host.gpus:
        if sum(booking.share_mib or CARD_MIB for booking in active if gpu.uuid in booking.gpus) > CARD_MIB:
            return True
    cpus = sum(booking.cpus for booking in active)
    memory_mib = sum(booking.memory_mib for booking in active)
    return cpus > host.cpus or memory_mib > host.memory_mib


def is_in_lent_time(booking, host):
    for gpu in host.gpus:
        is_lent = any(span.start <= booking.start and booking.end <= span.end for span in gpu.lent)
        if gpu.uuid in booking.gpus and not is_lent:
            return False
    return True


def are_valid(bookings, host):
    if any(is_overbooked_at(booking.start, host, bookings) for booking in bookings):
        return False
    return all(is_in_lent_time(booking, host) for booking in bookings)


def bookings_that_end_at(end, request, host, now):
    for kind, time in request.run_times.items():
        start = end - time.reserved_seconds
        if start < max(now, request.not_before):
            continue
        uuids = [gpu.uuid for gpu in host.gpus if gpu.kind == kind]
        for gpus in combinations(uuids, request.gpus):
            yield Booking(
                task="candidate",
                host=host.id,
                gpus=gpus,
                kind=kind,
                cpus=request.cpus,
                memory_mib=request.memory_mib,
                start=start,
                end=end,
                share_mib=request.share_mib,
            )


def earliest_end_by_brute_force(fleet, request, now):
    for end, calendar in product(range(LAST_SECOND + 1), fleet):
        for candidate in bookings_that_end_at(end, request, calendar.host, now):
            if are_valid([*calendar.bookings.values(), candidate], calendar.host):
                return end
    return None


@given(st.lists(cards_of_a_host, min_size=1, max_size=3), st.lists(requests_and_pauses, max_size=8))
def test_nothing_is_booked_twice_and_each_task_gets_the_earliest_finish(cards_by_host, steps):
    """Time moves on and bookings come and go, so the indexes are tried both fresh and aged."""
    fleet = Fleet(calendar_with_cards(f"h{number}", cards) for number, cards in enumerate(cards_by_host))
    now = 0
    bookings = []
    for number, (request, pause_seconds) in enumerate(steps):
        now += pause_seconds
        if pause_seconds == LONGEST_PAUSE_SECONDS and bookings:
            fleet.release(bookings.pop(0))
        booking = place(replace(request, task=str(number)), fleet, now)
        end = booking.end if booking else None
        assert end == earliest_end_by_brute_force(fleet, request, now)
        if booking:
            fleet.book(booking)
            bookings.append(booking)
            calendar = fleet[booking.host]
            assert are_valid(calendar.bookings.values(), calendar.host)
