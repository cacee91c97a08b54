from hypothesis import given
from hypothesis import strategies as st

from gputide.core.spans import Span, intersect, merge, subtract

span_lists = st.lists(st.builds(Span, st.integers(0, 30), st.integers(0, 30)), max_size=6)


def points(spans):
    covered = set()
    for span in spans:
        covered.update(range(span.start, span.end))
    return covered


@given(span_lists, span_lists)
def test_spans_behave_as_sets(left, right):
    assert points(merge(left)) == points(left)
    assert points(intersect(merge(left), merge(right))) == points(left) & points(right)
    assert points(subtract(merge(left), right)) == points(left) - points(right)


def test_spans_that_touch_are_one():
    assert merge([Span(2, 3), Span(1, 2)]) == [Span(1, 3)]
