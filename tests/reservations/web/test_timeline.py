from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.reservations.cast import later

HOUR = 3600


def bars(person, query=""):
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
    assert [word in text for word in (own.id, others.id, "private", "otto")] == [True, False, False, False]


def test_many_short_tasks_are_one_bar(lab, bo):
    bo.book(array={"indices": list(range(10))}, time_seconds=60)
    assert [(kind, title) for kind, _, _, title in bars(bo)] == [("lent", None), ("own", "Your tasks")]


def test_times_are_the_viewers(lab, bo):
    client = bo.browser()
    client.cookies["zone"] = "Asia%2FTokyo"
    (lent,) = client.get("/timeline/rows/").json()["events"]
    assert (lent["start"], lent["end"]) == ("2027-03-01T21:00:00", "2027-03-02T07:00:00")


def test_gpus_are_filtered_by_model_and_memory_and_hosts_come_in_pages(world, bo):
    mixed = world.machine("a", models=["T4", "RTX 4090"])
    mixed.gpus[0]["memory_mib"] = 15360
    mixed.beat()
    for number in range(12):
        world.machine(f"b{number:02}", models=["L4"], lend=False)

    def rows(query):
        return [row["title"] for row in bo.browser().get(f"/timeline/rows/?{query}").json()["resources"]]

    assert (rows("model=T4"), rows("memory=24G")[0], rows("page=2")) == (["a · GPU 0"], "a · GPU 1", ["b11 · GPU 0"])


@pytest.mark.parametrize(
    ("start", "end", "hold", "booked"),
    [
        ("13:00", "15:00", True, ("13:00", "2h")),
        ("09:00", "13:00", True, ("", "1h")),
        ("13:00", "16:30", True, ("13:00", "3h")),
        ("13:00", "16:30", False, ("13:00", "2h59m")),
        ("16:30", "23:00", False, ("17:01", "4h58m")),
    ],
)
def test_a_drag_is_drawn_in_to_what_is_free(lab, bo, outsider, start, end, hold, booked):
    outsider.book(start_at=later(4 * HOUR), time_seconds=HOUR)
    client, asked = (
        bo.browser(),
        {"host": lab.id, "gpus": 1, "start": f"2027-03-01T{start}", "end": f"2027-03-01T{end}"},
    )
    form = dict(parse_qsl(urlsplit(client.get("/timeline/slot/", asked | {"hold": 1} if hold else asked).url).query))
    assert (form.get("moment", "")[11:], form["time_seconds"]) == booked
    assert hold or client.post("/book/quote/", form | {"command": "true"}).context["quote"].fits


def test_home_counts_what_is_free_now_and_tonight(world, bo, outsider):
    world.machine(models=["T4", "T4", "T4"])
    outsider.book(time_seconds=8 * HOUR - 40)
    (supply,) = bo.browser().get("/").context["supplies"]
    assert (len(supply.free_until), sorted(supply.seconds_tonight)) == (2, [2 * HOUR, 3 * HOUR, 3 * HOUR])


def test_home_lists_what_ended_last_however_long_ago_it_was_booked(world, lab, bo):
    first, second = bo.book(), bo.book()
    for task in (second, first):
        world.jump(1)
        bo.ok("POST", f"tasks/{task['id']}/cancel/")
    assert [task.id for task in bo.browser().get("/").context["ended"]] == [first["id"], second["id"]]
