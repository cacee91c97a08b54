from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from gputide.core.recurrence import Recurrence
from gputide.core.spans import Span, intersect

RULES = ("HOURLY;INTERVAL=5", "DAILY;INTERVAL=3", "DAILY;COUNT=200", "WEEKLY;INTERVAL=2;BYDAY=MO,SU", "MONTHLY")


@given(st.sampled_from([*RULES, "WEEKLY;BYDAY=TU,FR,SA;BYSETPOS=2"]), st.integers(0, 6), st.integers(0, 400))
def test_a_rule_gives_the_same_times_wherever_one_looks_from(rule, weekday, days_later):
    start = datetime(2027, 1, 4 + weekday, 19, tzinfo=ZoneInfo("Europe/Berlin"))
    window = Recurrence(start, start + timedelta(hours=2), start.tzinfo, f"FREQ={rule}")
    late = Span(*((start + timedelta(days=days)).timestamp() for days in (days_later, days_later + 20)))
    assert window.spans(late) == intersect(window.spans(Span(start.timestamp(), late.end)), [late])
