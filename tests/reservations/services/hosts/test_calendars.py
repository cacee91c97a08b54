"""Importing windows from iCalendar files."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.reservations.cast import later

# Exchange defines a time zone in the file, under a name of its own.
ZONE = """BEGIN:VTIMEZONE
TZID:Customized Time Zone
BEGIN:STANDARD
DTSTART:16010101T030000
TZOFFSETFROM:+0200
TZOFFSETTO:+0100
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:16010101T020000
TZOFFSETFROM:+0100
TZOFFSETTO:+0200
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=3
END:DAYLIGHT
END:VTIMEZONE
"""
IN_2027 = ";TZID=Customized Time Zone:2027"
# Five Mondays, of which one is deleted, one moved and one cancelled.
MONDAYS = [
    f"DTSTART{IN_2027}0301T190000\nDURATION:PT2H\nRRULE:FREQ=WEEKLY;COUNT=5\nEXDATE{IN_2027}0308T190000",
    f"RECURRENCE-ID{IN_2027}0315T190000\nDTSTART{IN_2027}0316T100000\nDTEND{IN_2027}0316T110000",
    f"RECURRENCE-ID{IN_2027}0322T190000\nDTSTART{IN_2027}0322T190000\nDURATION:PT2H\nSTATUS:CANCELLED",
]
TALK = "DTSTART:20270405T100000Z\nDURATION:PT1H"


def calendar(*events, share_an_id=True):
    """Events that share an id are one series, with its exceptions."""
    inner = ""
    for number, event in enumerate(events):
        uid = 1 if share_an_id else number
        inner += f"BEGIN:VEVENT\nUID:{uid}\n{event}\nEND:VEVENT\n"
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{ZONE}{inner}END:VCALENDAR\n".encode()


def import_calendar(lab, data, **fields):
    form = {"file": SimpleUploadedFile("a.ics", data), "name": "a.ics", "timezone": "America/Chicago"} | fields
    return lab.owner.http.post(f"/api/v1/{lab.path}calendars/", form)


def lent_times(lab):
    rows = lab.owner.ok("GET", f"{lab.path}availability/?to=2027-05-01T00:00Z")["results"]
    return [(row["start"][5:16], row["end"][5:16]) for row in rows]


def test_a_calendars_occurrences_are_lent_as_its_program_shows_them_and_a_new_version_replaces_it(world):
    lab = world.machine(lend=False)
    assert import_calendar(lab, calendar(*MONDAYS)).status_code == 201
    assert lent_times(lab) == [
        ("03-01T18:00", "03-01T20:00"),
        ("03-16T09:00", "03-16T10:00"),
        ("03-29T17:00", "03-29T19:00"),
    ]

    # The new version is in UTF-16, with a space and a carriage return at the end of each line.
    one_day = calendar("DTSTART;VALUE=DATE:20270314").decode()
    import_calendar(lab, one_day.replace("\n", " \r").encode("utf-16"))
    assert lent_times(lab) == [("03-14T06:00", "03-15T05:00")]  # The clocks change, so the day has 23 hours.


@pytest.mark.parametrize("ending", ["", "\nDTEND:20270401T100000Z", "\nDURATION:PT0S\nRRULE:FREQ=DAILY;COUNT=3"])
def test_an_event_that_takes_no_time_is_named_once(lab, ending):
    data = calendar(TALK, f"SUMMARY:Deadline\nDTSTART:20270401T100000Z{ending}", share_an_id=False)
    warnings = import_calendar(lab, data).json()["warnings"]
    assert warnings == ["The event 'Deadline' is skipped, because it ends when it begins."]


def test_a_reminder_that_is_past_or_cancelled_gives_no_warning(lab):
    data = calendar(TALK, "DTSTART:20270228T230000Z", "DTSTART:20270401T100000Z\nSTATUS:CANCELLED", share_an_id=False)
    assert import_calendar(lab, data).json()["warnings"] == []


def test_of_many_reminders_the_first_are_named_and_the_rest_are_counted(lab):
    reminders = [f"SUMMARY:Reminder {day}\nDTSTART:2027040{day}T100000Z" for day in range(1, 9)]
    warnings = import_calendar(lab, calendar(TALK, *reminders, share_an_id=False)).json()["warnings"]
    assert len(warnings) == 6
    assert warnings[-1] == "The same goes for 3 more."


def test_the_page_names_a_skipped_event_before_it_publishes(lab, owner):
    data = calendar(TALK, "SUMMARY:<b>Deadline\nDTSTART:20270401T100000Z", share_an_id=False)
    form = {"file": SimpleUploadedFile("a.ics", data), "kind": "blackout", "timezone": "UTC", "gpu_uuids": "GPU-lab-0"}
    preview = owner.browser().post(f"/hosts/{lab.id}/lending/calendar/", form)
    assert "&lt;b&gt;Deadline&#x27; is skipped" in preview.text


def test_a_blackout_from_a_calendar_is_previewed_and_then_displaces(lab, bo):
    task = bo.book(not_before=later(7200))
    data = calendar("DTSTART:20270301T070000\nDTEND:20270302T000000")
    preview = import_calendar(lab, data, kind="blackout", dry_run="true").json()
    assert preview["affected"] == [task.id]
    assert task["state"] == "scheduled"

    window = import_calendar(lab, data, kind="blackout").json()
    assert task["state"] == "pending"
    assert lent_times(lab) == [("03-01T12:00", "03-01T13:00")]
    assert import_calendar(lab, data).json()["code"] == "name_taken"
    assert lab.owner.refused("PATCH", f"windows/{window['id']}/", {"end": later(9)}) == (409, "imported")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Subject,Start Date", "not an iCalendar"),
        (calendar(*MONDAYS)[:-40], "cut short"),
        (calendar("DTSTART:20200101T000000Z\nDURATION:PT1H"), "no event"),
        (calendar("DTSTART;TZID=Mars:20270401T000000\nDURATION:PT1H"), "time zone 'Mars'"),
        (calendar("SUMMARY:Talk\nDTSTART:soon"), "'Talk' has a DTSTART that cannot be read"),
        (calendar("DTSTART:20270401T100000Z\nDURATION:PT1H\nRRULE:FREQ=WEEKLEY"), "RRULE that cannot be read"),
        (calendar("DTSTART:20270401T100000Z\nDTEND:20270401T080000Z"), "ends before it starts"),
        (calendar("DTSTART:20270302T000000Z\nDURATION:PT30S\nRRULE:FREQ=MINUTELY"), "10,000"),
        (b"x" * 6 * 2**20, "at most 5 MiB"),
    ],
    ids=range(9),
)
def test_a_calendar_that_cannot_be_used_is_refused_with_the_cause(lab, data, cause):
    assert cause in import_calendar(lab, data).json()["detail"]


@pytest.mark.parametrize(
    ("zone", "until"),
    [
        ("Europe/Berlin", "20270418T220000Z"),
        ("Europe/Berlin", "20270419T215959Z"),
        ("Europe/Berlin", "20270425T235959Z"),
        ("UTC", "20270418T220000Z"),
        ("America/Chicago", "20270419T050000Z"),
        ("America/Chicago", "20270419T000000Z"),
        ("America/Chicago", "20270426T045959Z"),
        ("Asia/Tokyo", "20270419"),
    ],
)
def test_a_series_of_whole_days_ends_on_its_last_day_however_that_is_written(world, zone, until):
    lab = world.machine(lend=False)
    mondays = f"DTSTART;VALUE=DATE:20270405\nDTEND;VALUE=DATE:20270406\nRRULE:FREQ=WEEKLY;UNTIL={until}"
    import_calendar(lab, calendar(mondays), timezone=zone)
    assert len(lent_times(lab)) == 3


@pytest.mark.parametrize("end", ["DTEND;VALUE=DATE:20270405", "DURATION:P0D", "SUMMARY:It has no end"])
def test_a_whole_day_event_takes_at_least_its_own_day(world, end):
    lab = world.machine(lend=False)
    import_calendar(lab, calendar(f"DTSTART;VALUE=DATE:20270405\n{end}"), timezone="UTC")
    assert lent_times(lab) == [("04-05T00:00", "04-06T00:00")]
