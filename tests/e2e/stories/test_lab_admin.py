"""A lab admin lends her servers from a terminal."""

import calendar
import csv
import signal
from datetime import UTC, datetime, timedelta

from tests.support import needs
from tests.support.deployment import from_now
from tests.support.idle_processes import idle_process
from tests.support.nvml import busy_card, card
from tests.support.waiting import processes_with, until

SAVES_NOTES_AND_SLEEPS = "import time; open('notes', 'w').write('so far'); print('ready'); time.sleep(600)"


def test_a_lab_admin_lends_two_servers_and_takes_one_back(site, mailbox, driver, marker, tmp_path):
    bo = site.borrower
    stranger = site.prepared_user("sam")

    def olga(*arguments):
        return site.says(*arguments, user=site.owner)

    # 1. She adds two hosts, whose self-test says what a borrower can reach.
    cards = [card(f"GPU-{number}", minor=number) for number in range(4)]
    driver.show(*cards)
    first = site.add_host(lend=False, gpus=None, env=driver.env)
    second = site.add_host(lend=False)
    self_test = first.command("check", *needs.isolation_flags()).stdout
    for subject in ("GPU 3", "disk", "clock"):
        assert subject in self_test
    isolation = "with no network" if needs.has_sandbox() else "UNCONFINED"
    assert isolation in self_test
    olga("add-host", "unpacked")
    refused = site.cli("lend", "unpacked", "always", "--gpus", "0", user=site.owner)
    assert "Start its agent first" in refused.stderr

    # 2. She holds CPUs and memory back, and chooses who may book.
    site.says("teams", "add", "ecology", "bo", user=site.root)
    for host in (first, second):
        offer = olga("offer", host.name, "--lend-to", "ecology", "--cpus", "1", "--mem", "2G")
        assert "members of ecology may book" in offer
    assert site.json("hosts", user=stranger) == []
    assert len(site.json("hosts")) == 2

    # 3. She lends 3 of 4 cards. Nights and weekends make one stretch from Friday evening to Monday morning.
    olga("lend", first.name, "Mon-Sun 19:00-08:00; Sat-Sun", "--tz", "UTC", "--gpus", "0,1,2")
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days_until_friday = (calendar.FRIDAY - today.weekday()) % 7
    friday = today + timedelta(weeks=1, days=days_until_friday)
    from_friday_noon = {"from": friday.replace(hour=12).isoformat()}
    stretch = bo.results(f"hosts/{first.id}/availability/", **from_friday_noon)[0]
    assert datetime.fromisoformat(stretch["start"]) == friday + timedelta(hours=19)
    assert datetime.fromisoformat(stretch["end"]) == friday + timedelta(days=3, hours=8)
    assert len(stretch["gpu_uuids"]) == 3

    # 4. Before she blocks out a deadline from her calendar, she sees what that displaces.
    monday = friday - timedelta(days=4)
    tuesday_evening = monday + timedelta(days=1, hours=20)
    booked = bo.submit(first, "pass", not_before=tuesday_evening.isoformat())
    bo.until(booked, state="scheduled")
    event = f"BEGIN:VEVENT\nDTSTART;VALUE=DATE:{monday:%Y%m%d}\nDURATION:P5D\nEND:VEVENT"
    (tmp_path / "deadline.ics").write_text(f"BEGIN:VCALENDAR\n{event}\nEND:VCALENDAR\n")
    blackout = ["lend", first.name, "--blackout", "--ics", tmp_path / "deadline.ics", "--tz", "UTC"]
    preview = site.cli(*blackout, user=site.owner)
    assert booked in preview.stderr
    assert not any("has been moved" in subject for subject in mailbox.subjects("bo@example.org"))
    olga(*blackout, "--yes")
    assert "withdrew lent time" in mailbox.text("bo@example.org", "has been moved")
    bo.cancel(booked)
    for window in site.json("windows", first.name, user=site.owner):
        site.owner.ok("DELETE", f"windows/{window['id']}/")

    # 5. A lab member is still on the card when the night begins. They are left alone, and the borrower is moved.
    first.lend(gpu_uuids=["GPU-0"])
    # The agent is paused, so that the card is taken between the booking and its start.
    first.agent.popen.send_signal(signal.SIGSTOP)
    task_id = bo.submit(first, SAVES_NOTES_AND_SLEEPS, marker, grace_seconds=1, time_seconds=8)
    bo.until(task_id, state="scheduled")
    with idle_process() as member:
        driver.show(busy_card("GPU-0", member.pid), *cards[1:])
        first.agent.popen.send_signal(signal.SIGCONT)
        assert "was in use" in mailbox.text("bo@example.org", f"{task_id} has been moved")
        assert task_id in mailbox.text("olga@example.org", "out of turn")
        assert member.poll() is None
    driver.show(*cards)

    # 6. In the morning the card is empty, although the server was down.
    bo.until_logged(task_id, b"ready")
    site.server.kill()
    until(lambda: not processes_with(marker))
    site.server.start()
    site.await_server()
    assert bo.final(task_id)["state"] == "timeout"

    # 7. She takes a host back, which is free only once it says so. The borrower keeps his files and gets a new slot.
    task_id = bo.submit(first, SAVES_NOTES_AND_SLEEPS, host=None, resumable=True)
    bo.until_logged(task_id, b"ready")
    second.lend()
    assert f"bo's task {task_id} is running" in olga("reclaim", first.name, "--mode", "now", "--dry-run")
    assert "confirms that the GPUs are free" in olga("reclaim", first.name, "--mode", "now", "--yes")
    bo.until(task_id, host=second.id, state="running")
    assert bo.output(task_id, "notes") == "so far"

    # 8. She exports the month by team, and can see who did what.
    export = olga("usage", "--by", "team", "--csv", "--from", from_now(-3600))
    (row,) = csv.DictReader(export.splitlines())
    assert row["team"] == "ecology"
    for column in ("offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "energy_kwh"):
        assert float(row[column]) > 0, row
    assert "Took back 4 GPUs" in olga("audit", "--host", first.name)
