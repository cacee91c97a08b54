"""The timeline and the home page."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from gputide.core.units import HOUR
from tests.reservations.cast import later


def bars(person, query=""):
    """Return the kind, start, end and title of each bar on the timeline."""
    events = person.browser().get(f"/timeline/rows/?{query}").json()["events"]
    return [(event["className"], event["start"][11:16], event["end"][11:16], event.get("title")) for event in events]


def test_others_reservations_are_only_busy(lab, bo, outsider):
    own = bo.book(name="mine", start_at=later(HOUR), time_seconds=HOUR)
    others = outsider.book(name="private", start_at=later(4 * HOUR), time_seconds=HOUR)
    assert bars(bo) == [
        ("lent", "12:00", "22:00", None),
        ("own", "13:00", "14:00", "mine"),
        ("busy", "16:00", "17:00", "Busy"),
    ]

    text = bo.browser().get("/timeline/rows/").text
    assert own.id in text
    assert others.id not in text
    assert "private" not in text
    assert "otto" not in text


def test_many_short_tasks_are_one_bar(lab, bo):
    bo.book(array={"indices": list(range(10))}, time_seconds=60)
    assert [(kind, title) for kind, _, _, title in bars(bo)] == [("lent", None), ("own", "Your tasks")]


def test_times_are_the_viewers(lab, bo):
    client = bo.browser()
    client.cookies["zone"] = "Asia%2FTokyo"
    (lent,) = client.get("/timeline/rows/").json()["events"]
    assert lent["start"] == "2027-03-01T21:00:00"
    assert lent["end"] == "2027-03-02T07:00:00"


def test_gpus_are_filtered_by_model_and_memory_and_hosts_come_in_pages(world, bo):
    mixed = world.machine("a", models=["T4", "RTX 4090"])
    mixed.gpus[0]["memory_mib"] = 15360
    mixed.beat()
    for number in range(12):
        world.machine(f"b{number:02}", models=["L4"], lend=False)

    def rows(query):
        return [row["title"] for row in bo.browser().get(f"/timeline/rows/?{query}").json()["resources"]]

    assert rows("model=T4") == ["a · GPU 0"]
    assert rows("memory=24G")[0] == "a · GPU 1"
    assert rows("page=2") == ["b11 · GPU 0"]


def drag(person, lab, start, end):
    """Return the booking form's values for a slot on the timeline."""
    slot = {"host": lab.id, "gpus": 1, "start": f"2027-03-01T{start}", "end": f"2027-03-01T{end}"}
    redirect = person.browser().get("/timeline/slot/", slot)
    return dict(parse_qsl(urlsplit(redirect.url).query)) | {"command": "true"}


@pytest.mark.parametrize(
    ("start", "end", "booked_start", "booked_end"),
    [("13:00", "15:00", "13:00", "15:00"), ("13:00", "16:30", "13:00", "16:00"), ("16:30", "23:00", "17:01", "22:00")],
)
def test_a_dragged_slot_shrinks_to_the_time_that_is_free(lab, bo, outsider, start, end, booked_start, booked_end):
    outsider.book(start_at=later(4 * HOUR), time_seconds=HOUR)
    form = drag(bo, lab, start, end)
    assert form["moment"] == f"2027-03-01T{booked_start}"
    assert form["end_at"] == f"2027-03-01T{booked_end}"
    assert bo.browser().post("/book/quote/", form).context["quote"].fits


def test_a_slot_that_has_begun_is_booked_as_soon_as_possible(lab, bo):
    form = drag(bo, lab, "09:00", "13:00")
    assert "moment" not in form
    assert form["time_seconds"] == "59m"


def test_two_dragged_hours_follow_each_other_whole(lab, bo):
    for start, end in (("14:00", "15:00"), ("15:00", "16:00")):
        assert bo.browser().post("/book/", drag(bo, lab, start, end)).status_code == 302
    assert sorted(bo.listed("tasks/", "planned_start")) == ["2027-03-01T14:00:00Z", "2027-03-01T15:00:00Z"]
    assert sorted(bo.listed("tasks/", "end_at")) == ["2027-03-01T15:00:00Z", "2027-03-01T16:00:00Z"]


def test_home_counts_what_is_free_now_and_tonight(world, bo, outsider):
    world.machine(models=["T4", "T4", "T4"])
    outsider.book(time_seconds=8 * HOUR - 40)
    (supply,) = bo.browser().get("/").context["supplies"]
    assert len(supply.free_until) == 2
    assert sorted(supply.seconds_tonight) == [2 * HOUR, 3 * HOUR, 3 * HOUR]


def test_home_lists_what_ended_last_however_long_ago_it_was_booked(world, lab, bo):
    first = bo.book()
    second = bo.book()
    for task in (second, first):
        world.jump(1)
        bo.ok("POST", f"{task.path}cancel/")
    assert [task.id for task in bo.browser().get("/").context["ended"]] == [first.id, second.id]
