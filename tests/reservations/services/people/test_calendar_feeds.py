"""The iCalendar feeds of borrowers and owners."""

import icalendar


def events(client, url):
    """Return the title, start time and id of each event in a feed."""
    calendar = icalendar.Calendar.from_ical(client.get(url).content)
    return [(str(event["SUMMARY"]), f"{event.start:%H:%M}", str(event["UID"])) for event in calendar.walk("VEVENT")]


def test_a_feed_has_its_users_reservations_until_it_is_replaced(lab, bo, outsider, client):
    first = outsider.book(time_seconds=3600)
    mine = bo.book(name="a;b\nEND:VEVENT")
    url = bo.ok("POST", "feeds/tasks/")["url"]
    assert events(client, url) == [("a;b END:VEVENT", "13:00", f"{mine.id}-1@gputide")]

    lab.run(first)
    assert events(client, url) == [("a;b END:VEVENT", "12:00", f"{mine.id}-1@gputide")]

    newer = bo.ok("POST", "feeds/tasks/")["url"]
    assert client.get(url).status_code == 404
    assert client.get(newer).status_code == 200

    bo.ok("DELETE", "feeds/tasks/")
    assert client.get(newer).status_code == 404


def test_an_owners_feed_says_who_and_when_but_not_what(lab, owner, bo, client):
    bo.book(name="private")
    owners_feed = owner.ok("POST", "feeds/hosts/")
    titles = [title for title, _, _ in events(client, owners_feed["url"])]
    assert titles == ["lab lends 1 GPU", "bo on 1 GPU"]

    borrowers_feed = bo.ok("POST", "feeds/hosts/")
    assert events(client, borrowers_feed["url"]) == []
