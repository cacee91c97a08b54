from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gputide.core.errors import InputError
from gputide.core.instants import describe_instant, parse_end, parse_instant, parse_zone

SATURDAY = datetime(2027, 3, 27, 20, 0, tzinfo=ZoneInfo("Europe/Berlin"))  # The clocks change that night.


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7pm", "2027-03-28T19:00:00+02:00"),
        ("21:30", "2027-03-27T21:30:00+01:00"),
        ("12am", "2027-03-28T00:00:00+01:00"),
        ("noon", "2027-03-28T12:00:00+02:00"),
        ("tomorrow18:00", "2027-03-28T18:00:00+02:00"),
        ("tomorrow teatime", "2027-03-28T16:00:00+02:00"),
        ("Mon 8am", "2027-03-29T08:00:00+02:00"),
        ("now+90", "2027-03-27T20:01:30+01:00"),
        ("now+12hours", "2027-03-28T09:00:00+02:00"),
        ("2027-04-01", "2027-04-01T00:00:00+02:00"),
        ("2027-04-01 08:15", "2027-04-01T08:15:00+02:00"),
        ("2027-04-01T08:15:00Z", "2027-04-01T08:15:00+00:00"),
        ("04/01/27-08:15", "2027-04-01T08:15:00+02:00"),
    ],
)
def test_each_spelling_is_read_as_the_instant_that_it_means(text, expected):
    assert parse_instant(text, SATURDAY).isoformat() == expected


@pytest.mark.parametrize("text", ["", "7", "25:00", "13pm", "2027-02-30", "soon", "now+", "now+99999999999999"])
def test_an_impossible_time_is_refused(text):
    with pytest.raises(InputError, match="not a point in time"):
        parse_instant(text, SATURDAY)


def test_instants_are_described_in_the_readers_zone():
    assert describe_instant(datetime.fromisoformat("2027-03-28T06:00Z"), SATURDAY) == "tomorrow 08:00 CEST"


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "../x", "Europe", "a" * 300])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(InputError, match="IANA"):
        parse_zone(name)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("now+1h", "now+3h", "2027-03-27T23:00:00+01:00"),
        ("now+1h", "NOW + 3h", "2027-03-27T23:00:00+01:00"),
        ("tomorrow 19:00", "Tomorrow 22:00", "2027-03-28T22:00:00+02:00"),
        ("tomorrow 19:00", "08:00", "2027-03-29T08:00:00+02:00"),
        ("fri 19:00", "mon 08:00", "2027-04-05T08:00:00+02:00"),
    ],
)
def test_an_end_counts_from_the_start_unless_it_names_the_present(start, end, expected):
    assert parse_end(end, parse_instant(start, SATURDAY), SATURDAY).isoformat() == expected
