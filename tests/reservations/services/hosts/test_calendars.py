import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.reservations.cast import later

# As Exchange writes it, with a zone of its own name: Mondays, with one deleted, one moved and one cancelled.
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
AT = ";TZID=Customized Time Zone:2027"
MONDAYS = [
    f"DTSTART{AT}0301T190000\nDURATION:PT2H\nRRULE:FREQ=WEEKLY;COUNT=5\nEXDATE{AT}0308T190000",
    f"RECURRENCE-ID{AT}0315T190000\nDTSTART{AT}0316T100000\nDTEND{AT}0316T110000",
    f"RECURRENCE-ID{AT}0322T190000\nDTSTART{AT}0322T190000\nDURATION:PT2H\nSTATUS:CANCELLED",
]


def calendar(*events):
    inner = "".join(f"BEGIN:VEVENT\nUID:1\n{event}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{ZONE}{inner}END:VCALENDAR\n".encode()


def send(lab, data, **fields):
    form = {"file": SimpleUploadedFile("a.ics", data), "name": "a.ics", "timezone": "America/Chicago"} | fields
    return lab.owner.http.post(f"/api/v1/{lab.path}calendars/", form)


def lent(lab):
    rows = lab.owner.ok("GET", f"{lab.path}availability/?to=2027-05-01T00:00Z")["results"]
    return [(row["start"][5:16], row["end"][5:16]) for row in rows]


def test_a_calendars_occurrences_are_lent_as_its_program_shows_them_and_a_new_version_replaces_it(world):
    lab = world.machine(lend=False)
    assert send(lab, calendar(*MONDAYS)).status_code == 201
    assert lent(lab) == [("03-01T18:00", "03-01T20:00"), ("03-16T09:00", "03-16T10:00"), ("03-29T17:00", "03-29T19:00")]
    send(lab, calendar("DTSTART;VALUE=DATE:20270314").decode().replace("\n", " \r").encode("utf-16"))
    assert lent(lab) == [("03-14T06:00", "03-15T05:00")]  # a day of 23 hours


def test_a_blackout_from_a_calendar_is_previewed_and_then_displaces(lab, bo):
    task, data = bo.book(not_before=later(7200)), calendar("DTSTART:20270301T070000\nDTEND:20270302T000000")
    assert (send(lab, data, kind="blackout", dry_run="true").json()["affected"], task["state"]) == (
        [task.id],
        "scheduled",
    )
    window = send(lab, data, kind="blackout").json()
    assert (task["state"], lent(lab)) == ("pending", [("03-01T12:00", "03-01T13:00")])
    assert send(lab, data).json()["code"] == "name_taken"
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
    assert cause in send(lab, data).json()["detail"]
