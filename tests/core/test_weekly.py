from datetime import date, datetime

import pytest

from gputide.core.errors import InputError
from gputide.core.weekly import parse_weekly

WEDNESDAY = date(2027, 3, 24)


def test_weekly_hours_begin_with_the_night_that_is_under_way():
    nights, weekend = parse_weekly("Mon-Fri 7pm-08:00; Sat-Sun", WEDNESDAY)
    assert nights.start == datetime(2027, 3, 23, 19)
    assert nights.end == datetime(2027, 3, 24, 8)
    assert nights.rrule == "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR"
    assert weekend.start == datetime(2027, 3, 27)
    assert weekend.end == datetime(2027, 3, 28)


@pytest.mark.parametrize(
    ("spec", "days"),
    [("Fri-Mon", "MO,FR,SA,SU"), ("tue, Thursday 12:00-24:00", "TU,TH"), ("always", "MO,TU,WE,TH,FR,SA,SU")],
)
def test_days_may_wrap_or_be_listed(spec, days):
    (window,) = parse_weekly(spec, WEDNESDAY)
    assert window.rrule == f"FREQ=WEEKLY;BYDAY={days}"


@pytest.mark.parametrize("spec", ["", "Mon 19:00", "Moon 19:00-08:00", "Mon 19-8", "Mon 19:00-25:00", "x" * 9999])
def test_bad_weekly_hours_are_refused(spec):
    with pytest.raises(InputError):
        parse_weekly(spec, WEDNESDAY)
