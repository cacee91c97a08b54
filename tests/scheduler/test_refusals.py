"""The reasons that are given for tasks that get no place."""

from dataclasses import replace

import pytest

from gputide.core.units import DAY
from scheduler import Calendar, Gpu, Obstacles, Rules, plan
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_request


def two_gpus_with_one_lent():
    one_gpu_host = make_calendar().host
    not_lent = Gpu("h1", "A", 24576, lent=())
    return Calendar.of(replace(one_gpu_host, gpus=(*one_gpu_host.gpus, not_lent)))


# Each reason has hosts, and a request that they refuse for that reason.
REFUSALS = {
    "no_hosts": ([], make_request()),
    "gpu_model": ([make_calendar()], make_request(gpu_model="H100")),
    "gpu_memory": ([make_calendar()], make_request(min_gpu_memory_mib=81920)),
    "gpu_count": ([make_calendar(kinds="AB")], make_request(gpus=2)),
    "cpus": ([make_calendar()], make_request(cpus=9)),
    "memory": ([make_calendar()], make_request(memory_mib=1001)),
    "network": ([make_calendar()], make_request(features=frozenset({"network"}))),
    "host_offline": ([make_calendar(online=False)], make_request()),
    "no_lent_time": ([make_calendar(lent=[])], make_request()),
    "too_long": ([make_calendar()], make_request(1001)),
    "too_few_lent": ([two_gpus_with_one_lent()], make_request(gpus=2)),
    "fully_booked": ([make_calendar(bookings=[make_booking(50, 950)])], make_request()),
    "slot_taken": ([make_calendar(bookings=[make_booking(50, 60)])], make_request(not_before=0, start_by=0)),
    "not_lent": ([make_calendar()], make_request(not_before=950, start_by=950)),
    "deadline": ([make_calendar(lent=[(500, 900)])], make_request(stop_by=599)),
    "starts_too_late": ([make_calendar(lent=[(500, 900)])], make_request(start_by=499)),
    "gpu_busy": ([make_calendar(busy=True)], make_request()),
    "share": ([make_calendar()], make_request(share_mib=1, features=frozenset({"share"}))),
    "beyond_horizon": ([make_calendar(lent=[(20 * DAY, 21 * DAY)])], make_request()),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_every_refusal_keeps_its_reason(reason):
    calendars, request = REFUSALS[reason]
    result = plan(make_fleet(*calendars), Rules(), now=0, pending=[request])
    assert result.bookings == []
    refusal = Obstacles(make_fleet(*calendars), Rules(), now=0).explain(request)
    assert refusal.reason == reason
