import csv
import secrets
import signal
import subprocess
from datetime import UTC, datetime, timedelta

from tests.support import needs
from tests.support.nvml import StubDriver, card
from tests.support.waiting import processes_with, until

SLEEP = "import time; open('notes', 'w').write('so far'); print('ready'); time.sleep(600)"


def test_a_lab_admin_lends_two_servers_and_takes_one_back(site, mailbox, tmp_path):
    bo, stranger = site.borrower, site.add_user("sam")

    def olga(*arguments):
        return site.says(*arguments, user=site.owner)

    # 1. She adds two hosts, whose self-test says what a borrower can reach.
    driver, cards = StubDriver(tmp_path), [card(f"GPU-{number}", minor=number) for number in range(4)]
    driver.show(*cards)
    first, second = site.add_host(lend=False, gpus=None, env=driver.env), site.add_host(lend=False)
    tested = first.command("check", *([] if needs.has_sandbox() else ["--unconfined"])).stdout
    for subject in ("GPU 3", "disk", "clock"):
        assert subject in tested
    assert ("with no network" if needs.has_sandbox() else "UNCONFINED") in tested
    olga("add-host", "unpacked")
    assert "Start its agent first" in site.cli("lend", "unpacked", "always", "--gpus", "0", user=site.owner).stderr

    # 2. She lends 3 of 4 cards, holds memory back, and chooses who may book.
    site.says("teams", "add", "ecology", "bo", user=site.root)
    for host in (first, second):
        assert "members of ecology may book" in olga(
            "offer", host.name, "--lend-to", "ecology", "--cpus", "1", "--mem", "2G"
        )
    assert (site.json("hosts", user=stranger), len(site.json("hosts"))) == ([], 2)

    # 3. Nights and weekends make one stretch from Friday evening to Monday morning.
    olga("lend", first.name, "Mon-Sun 19:00-08:00; Sat-Sun", "--tz", "UTC", "--gpus", "0,1,2")
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    friday = today + timedelta(days=(4 - today.weekday()) % 7 + 7)
    stretch = bo.ok("GET", f"hosts/{first.id}/availability/", **{"from": (friday + timedelta(hours=12)).isoformat()})[
        "results"
    ][0]
    hours = [(datetime.fromisoformat(stretch[edge]) - friday) / timedelta(hours=1) for edge in ("start", "end")]
    assert (hours, len(stretch["gpu_uuids"])) == ([19, 80], 3)

    # 4. Before she blocks out a deadline from her calendar, she sees what that displaces.
    booked = bo.submit(first, "pass", not_before=(friday + timedelta(days=-3, hours=20)).isoformat())
    bo.until(booked, state="scheduled")
    days = f"DTSTART;VALUE=DATE:{friday - timedelta(days=4):%Y%m%d}\nDURATION:P5D"
    (tmp_path / "deadline.ics").write_text(f"BEGIN:VCALENDAR\nBEGIN:VEVENT\n{days}\nEND:VEVENT\nEND:VCALENDAR\n")
    blackout = ["lend", first.name, "--blackout", "--ics", tmp_path / "deadline.ics", "--tz", "UTC"]
    assert (booked in site.cli(*blackout, user=site.owner).stderr, "booked again" in str(mailbox.messages)) == (
        True,
        False,
    )
    olga(*blackout, "--yes")
    assert "withdrew lent time" in mailbox.text("bo@example.org", "has been moved")
    bo.ok("POST", f"tasks/{booked}/cancel/")
    for window in site.json("windows", first.name, user=site.owner):
        site.owner.ok("DELETE", f"windows/{window['id']}/")

    # 5. A lab member is still on the card when the night begins. They are left alone, and the borrower is moved.
    mark = secrets.token_hex(8)
    first.lend(gpu_uuids=["GPU-0"])
    first.agent.popen.send_signal(signal.SIGSTOP)  # so that the card is taken between the booking and its start
    task_id = bo.submit(first, SLEEP, mark, grace_seconds=1, time_seconds=8)
    bo.until(task_id, state="scheduled")
    with subprocess.Popen(["sleep", "600"]) as member:
        try:
            driver.show(card("GPU-0", used=4000, pid=member.pid, pid_mib=3990), *cards[1:])
            first.agent.popen.send_signal(signal.SIGCONT)
            assert "was in use" in mailbox.text("bo@example.org", f"{task_id} has been moved")
            assert (task_id in mailbox.text("olga@example.org", "out of turn"), member.poll()) == (True, None)
        finally:
            member.kill()
    driver.show(*cards)

    # 6. In the morning the card is empty, although the server was down.
    bo.until_logged(task_id, b"ready")
    site.server.kill()
    until(lambda: not processes_with(mark))
    site.server.start()
    site.await_server()
    assert bo.final(task_id)["state"] == "timeout"

    # 7. She takes a host back, which is free only once it says so. The borrower keeps his files and gets a new slot.
    task_id = bo.submit(first, SLEEP, host=None, resumable=True)
    bo.until_logged(task_id, b"ready")
    second.lend()
    assert f"bo's task {task_id} is running" in olga("reclaim", first.name, "--mode", "now", "--dry-run")
    assert "confirms that the GPUs are free" in olga("reclaim", first.name, "--mode", "now", "--yes")
    bo.until(task_id, host=second.id, state="running")
    assert bo.get(f"tasks/{task_id}/outputs/notes").text == "so far"

    # 8. She exports the month by team, and can see who did what.
    period = ["--from", (datetime.now(UTC) - timedelta(hours=1)).isoformat()]
    (row,) = csv.DictReader(olga("usage", "--by", "team", "--csv", *period).splitlines())
    figures = [float(row[name]) for name in ("offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "energy_kwh")]
    assert (row["team"], min(figures) > 0) == ("ecology", True), row
    assert "Took back 4 GPUs" in olga("audit", "--host", first.name)
