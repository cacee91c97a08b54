import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.core.errors import InputError
from gputide.core.units import describe_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("4:00", "4 minutes"),
        ("90", "1 hour 30 minutes"),
        ("1:30:00", "1 hour 30 minutes"),
        ("2-12", "60 hours"),
        ("3-00:00", "72 hours"),
        ("1-02:30:15", "26 hours 31 minutes"),
        ("45s", "45 seconds"),
        ("2h30m", "2 hours 30 minutes"),
        (" 1.5 Hours ", "1 hour 30 minutes"),
        ("1w", "7 days"),
    ],
)
def test_durations_are_read_and_echoed_in_words(text, words):
    assert describe_duration(parse_duration(text)) == words


@pytest.mark.parametrize(
    "text", ["abc", "", "0", "-1", "UNLIMITED", "infinite", "2h30", "1.5", "1:2:3:4", "0s", "9" * 5000]
)
def test_a_bad_duration_is_an_error_and_never_unlimited(text):
    with pytest.raises(InputError):
        parse_duration(text)


@pytest.mark.parametrize("text", ["24G", "24GB", "24gb", "24GiB", "24576", "24576M", "24 G"])
def test_every_spelling_of_a_size_is_binary(text):
    assert parse_size(text) == 24576


@pytest.mark.parametrize(("text", "mib"), [("1.5G", 1536), ("1K", 1), ("1T", 2**20)])
def test_a_size_is_rounded_up_to_whole_mib(text, mib):
    assert parse_size(text) == mib


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@given(text=st.text("0123456789-:. dhmsGB٣", max_size=12))
def test_any_text_gives_a_positive_number_or_a_clear_error(parse, text):
    try:
        value = parse(text)
    except InputError as error:
        assert repr(text) in str(error)  # noqa: PT017
    else:
        assert value > 0
