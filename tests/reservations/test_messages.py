"""Messages are stored as a code with values, and are put into words when they are shown."""

import ast
import re
from datetime import UTC, datetime
from pathlib import Path
from string import Formatter

import pytest

import reservations
from reservations.messages import AuditMessage, HostMessage, Message, NoticeMessage, QuotaMessage, TaskMessage
from reservations.messages.page_words import PAGE_WORDS
from reservations.models import Event

ENUMS = {enum.__name__: enum for enum in (AuditMessage, HostMessage, NoticeMessage, QuotaMessage, TaskMessage)}
STORED_CODES = Path(__file__).with_name("message_codes.txt")
HALF_PAST_NOON = datetime(2027, 3, 1, 12, 30, 45, tzinfo=UTC)


def value_names(code):
    return {name for _, name, _, _ in Formatter().parse(code.value) if name}


def calls_in_the_source():
    """Each call such as `TaskMessage.STARTING(host=...)`, as its code and the names of the values that it passes."""
    for path in Path(reservations.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id=enum), attr=member)) if enum in ENUMS:
                    yield ENUMS[enum][member], {keyword.arg for keyword in node.keywords}


def test_every_message_is_given_exactly_the_values_that_its_words_need():
    calls = list(calls_in_the_source())
    assert len(calls) > 100
    assert [code for code, given in calls if given != value_names(code)] == []


def test_every_code_that_may_be_stored_still_has_words_and_needs_no_new_value():
    """Add a line to message_codes.txt for each new message. Change or remove none."""
    stored = {}
    for line in STORED_CODES.read_text().splitlines():
        code, *names = line.split()
        stored[code] = set(names)
    needed = {member.code: value_names(member) for enum in ENUMS.values() for member in enum}
    assert needed.keys() == stored.keys()
    assert [code for code in stored if not needed[code] <= stored[code]] == []


def test_a_time_is_in_the_sites_zone_unless_the_reader_has_another():
    message = TaskMessage.PROMISE_BROKEN(promised_start=HALF_PAST_NOON, cause=QuotaMessage.LIFTS_AT(at=HALF_PAST_NOON))
    assert str(message) == (
        "The start promised for Mon 1 Mar 2027 12:30 UTC cannot be kept. That lifts Mon 1 Mar 2027 12:30 UTC."
    )
    assert message.in_words(lambda moment: f"at {moment:%H%M}") == (
        "The start promised for at 1230 cannot be kept. That lifts at 1230."
    )


@pytest.mark.parametrize("text", ["{host}", "{0.__class__}", "Mon 1 Mar 2027 12:30 UTC", '"\\\n\u2028'])
def test_a_users_text_stays_as_it_is(db, text):
    Event.objects.create(kind="token_made", message=AuditMessage.TOKEN_MADE(token=text))
    stored = Event.objects.get().message
    assert stored.in_words(lambda moment: "another time") == f"Made the token {text}."


def test_a_message_is_the_same_after_it_has_been_stored(db):
    rule = QuotaMessage.WEEKLY(whose=QuotaMessage.YOUR_QUOTA(), gpu_seconds=5400)
    message = Message.join(rule, QuotaMessage.LIFTS_AT(at=HALF_PAST_NOON))
    Event.objects.create(kind="quota_weekly", message=message)
    stored = Event.objects.get(message=message).message
    assert stored == message
    assert str(stored) == "Your quota is 1.5 GPU-hours a week. That lifts Mon 1 Mar 2027 12:30 UTC."


def test_pages_have_words_of_their_own_for_all_advice_about_a_terminal():
    """An owner's commands for the host itself have no button on any page."""
    for enum in ENUMS.values():
        for member in enum:
            words = PAGE_WORDS.get(member.code, member.value)
            assert not re.search(r" --\w|`gputide", words) or "gputide agent" in words, member
            assert {name for _, name, _, _ in Formatter().parse(words) if name} <= value_names(member)
