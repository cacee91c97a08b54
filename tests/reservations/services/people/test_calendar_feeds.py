import icalendar


def events(client, url):
    found = icalendar.Calendar.from_ical(client.get(url).content).walk("VEVENT")
    return [(str(event["SUMMARY"]), f"{event.start:%H:%M}", str(event["UID"])) for event in found]


def test_a_feed_has_its_users_reservations_until_it_is_replaced(lab, bo, outsider, client):
    first, mine = outsider.book(time_seconds=3600), bo.book(name="a;b\nEND:VEVENT")
    url = bo.ok("POST", "feeds/tasks/")["url"]
    assert events(client, url) == [("a;b END:VEVENT", "13:00", f"{mine.id}-1@gputide")]
    lab.run(first)
    assert events(client, url) == [("a;b END:VEVENT", "12:00", f"{mine.id}-1@gputide")]
    newer = bo.ok("POST", "feeds/tasks/")["url"]
    assert (client.get(url).status_code, client.get(newer).status_code) == (404, 200)
    bo.ok("DELETE", "feeds/tasks/")
    assert client.get(newer).status_code == 404


def test_an_owners_feed_says_who_and_when_but_not_what(lab, owner, bo, client):
    bo.book(name="private")
    assert [title for title, *_ in events(client, owner.ok("POST", "feeds/hosts/")["url"])] == [
        "lab lends 1 GPU",
        "bo on 1 GPU",
    ]
    assert events(client, bo.ok("POST", "feeds/hosts/")["url"]) == []
