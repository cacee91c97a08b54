from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from gputide.core.recurrence import Recurrence
from gputide.core.spans import Span, intersect

BERLIN = ZoneInfo("Europe/Berlin")
RULES = [
    "FREQ=HOURLY;INTERVAL=5",
    "FREQ=DAILY;INTERVAL=3",
    "FREQ=DAILY;COUNT=200",
    "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,SU",
    "FREQ=WEEKLY;BYDAY=TU,FR,SA;BYSETPOS=2",
    "FREQ=MONTHLY",
]


@given(rule=st.sampled_from(RULES), weekday=st.integers(0, 6), days_later=st.integers(0, 400))
def test_a_rule_gives_the_same_times_wherever_one_looks_from(rule, weekday, days_later):
    start = datetime(2027, 1, 4 + weekday, 19, tzinfo=BERLIN)
    window = Recurrence(start, start + timedelta(hours=2), BERLIN, rule)
    later_start = start + timedelta(days=days_later)
    later_end = later_start + timedelta(days=20)
    later = Span(later_start.timestamp(), later_end.timestamp())

    spans_from_the_start = window.spans(Span(start.timestamp(), later.end))

    assert window.spans(later) == intersect(spans_from_the_start, [later])
