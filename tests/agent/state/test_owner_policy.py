"""The owner's hours, and stops that the host sets itself."""

import time
from datetime import date, datetime
from math import inf
from zoneinfo import ZoneInfo

import pytest

from gputide.agent.state.owner_policy import OwnerPolicy
from gputide.core.protocol import Hours
from gputide.core.recurrence import Recurrence
from gputide.core.spans import Span, merge
from gputide.core.weekly import parse_weekly, weekly_spans

NIGHTS = Hours("Mon-Fri 19:00-08:00; Sat-Sun", "Europe/Berlin")


def timestamp_of(text):
    return datetime.fromisoformat(text).timestamp()


def test_the_agent_and_the_server_agree_on_a_year_of_hours():
    year = Span(timestamp_of("2027-01-06T03:00Z"), timestamp_of("2028-01-01T00:00Z"))
    windows = parse_weekly(NIGHTS.spec, date(2027, 1, 6))
    rules = [Recurrence(window.start, window.end, ZoneInfo(NIGHTS.zone), window.rrule) for window in windows]
    server_spans = []
    for rule in rules:
        server_spans += rule.spans(year)
    assert weekly_spans(NIGHTS.spec, NIGHTS.zone, year) == merge(server_spans)


@pytest.mark.parametrize(
    ("now", "until"), [("2027-03-02T12:00Z", "2027-03-02T12:00Z"), ("2027-03-02T22:00Z", "2027-03-03T07:00Z")]
)
def test_a_host_is_open_to_the_end_of_its_own_hours(tmp_path, now, until):
    assert OwnerPolicy(tmp_path, hours=NIGHTS).open_until(timestamp_of(now)) == timestamp_of(until)
    assert OwnerPolicy(tmp_path, hours=Hours("always", "UTC")).open_until(timestamp_of(now)) == inf


def test_no_grant_overrides_a_stop_that_the_host_has_set(host):
    host.start("sh", "-c", "echo ready; sleep 600")
    host.wait_for_log("ready")
    host.folder.stop_early(kill_by=time.time() + 0.5, grace_seconds=0)
    host.change_grant(run_seconds=9999)
    status = host.wait()
    assert status.cut_for == "owner"
