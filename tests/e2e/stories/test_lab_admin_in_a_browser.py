import csv
import re
import secrets
import signal
import subprocess
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support.browser import PHONE, download, drag, fill, is_sound, link, middle, press
from tests.support.nvml import StubDriver, card
from tests.support.waiting import processes_with, until

SLEEP = "import time; open('notes', 'w').write('so far'); print('ready'); time.sleep(600)"


def add_host(site, page, name, **options):
    link(page, "Dashboard")
    link(page, "Add a host")
    fill(page, {"Name": name})
    press(page, "Add host")
    expect(page.locator("#agent")).to_contain_text("Waiting for its agent")
    token = re.search(rf"--server {site.url} --token (\S+)", page.locator("#command").inner_text())[1]
    (created,) = (host for host in site.owner.ok("GET", "hosts/")["results"] if host["name"] == name)
    return site.add_host(lend=False, created=created | {"join_token": token}, **options)


def offer(page):
    link(page, "Next: what to offer")
    fill(page, {"CPUs": "1", "Memory": "2G", "Seconds between two tasks": "0"})
    page.get_by_label("Only these teams").check()
    page.get_by_label("ecology", exact=True).check()
    press(page, "Next: when to lend it")


def publish(page, preview):
    expect(page.locator("#preview")).to_contain_text(preview)
    press(page, "Publish")
    expect(page.locator("main")).to_contain_text("Published.")


def test_a_lab_admin_lends_two_servers_and_takes_one_back(site, mailbox, chromium, page_of, tmp_path):
    bo, page = site.borrower, page_of("olga", timezone_id="UTC")
    site.says("teams", "add", "ecology", "bo", user=site.root)

    # 1. She pastes one command, and sees the self-test and what a borrower can reach.
    driver, cards = StubDriver(tmp_path), [card(f"GPU-{number}", minor=number) for number in range(4)]
    driver.show(*cards)
    first = add_host(site, page, "first", gpus=None, env=driver.env)
    for subject in ("GPU", "driver", "disk", "clock", "isolation"):
        expect(page.locator("#self-test")).to_contain_text(subject, ignore_case=True)
    expect(page.locator("#reach")).to_contain_text("Network")
    expect(page.locator("#paste")).to_be_hidden()
    assert is_sound(page)

    # 2. and 3. She lends 3 of 4 cards to one team. Friday evening to Monday morning is one stretch.
    offer(page)
    press(page, "Nights and weekends")
    page.get_by_label("GPU 3").uncheck()
    expect(page.locator("#week .on")).to_have_count(5 * 13 + 48)
    expect(page.locator("#stretches")).to_contain_text("GPU 0, 1, 2")
    assert is_sound(page)
    publish(page, re.compile(r"(Fri [^:]*|Today|Tomorrow) 19:00 to Mon [^:]* 08:00"))
    (host,) = bo.ok("GET", "hosts/")["results"]
    assert (host["cpus"], host["memory_mib"], site.add_user("sam").ok("GET", "hosts/")["results"]) == (1, 2048, [])

    # She paints Wednesday's lunch hours in as well.
    cells = page.locator("#week i")
    expect(page.locator("#week:not(.behind) .on")).to_have_count(5 * 13 + 48)
    drag(page, middle(cells.nth(48 + 12)), middle(cells.nth(48 + 13)))
    expect(page.get_by_label("The same in words")).to_have_value(re.compile("Wed 12:00-14:00"))

    # 4. Before she blocks out a deadline week, she sees what that displaces.
    evening = datetime.now(UTC).replace(hour=20, minute=0, second=0, microsecond=0) + timedelta(days=5)
    booked = bo.submit(first, "pass", not_before=evening.isoformat())
    bo.until(booked, state="scheduled")
    link(page, "Blackout or once")
    days = {"From": evening - timedelta(days=2), "Until": evening + timedelta(days=5)}
    fill(page, {label: f"{day:%Y-%m-%d}T00:00" for label, day in days.items()})
    expect(page.locator("#affected")).to_contain_text(booked)
    assert (is_sound(page), bo.notices()) == (True, [])
    publish(page, "It displaces 1 booking")
    assert "withdrew lent time" in mailbox.text("bo@example.org", "has been moved")
    bo.ok("POST", f"tasks/{booked}/cancel/")

    # 5. A lab member is still on the card when the lent time begins. They are left alone, and the borrower is moved.
    link(page, "Weekly")
    press(page, "Always")
    for number in (1, 2):
        page.get_by_label(f"GPU {number}").uncheck()
    publish(page, re.compile("GPU 0(?!,)"))
    link(page, "Dashboard")
    mark = secrets.token_hex(8)
    first.agent.popen.send_signal(signal.SIGSTOP)  # so that the card is taken between the booking and its start
    task_id = bo.submit(first, SLEEP, mark, grace_seconds=1, time_seconds=8)
    bo.until(task_id, state="scheduled")
    with subprocess.Popen(["sleep", "600"]) as member:
        try:
            driver.show(card("GPU-0", used=4000, pid=member.pid, pid_mib=3990), *cards[1:])
            first.agent.popen.send_signal(signal.SIGCONT)
            expect(page.locator("#fleet")).to_contain_text("Yours, in use")
            expect(page.locator("#fleet .note")).to_contain_text(task_id)
            assert ("was in use" in mailbox.text("bo@example.org", f"{task_id} has been"), member.poll()) == (
                True,
                None,
            )
        finally:
            member.kill()
    driver.show(*cards)

    # 6. The card is empty on time although the server is down, and her page says that it is.
    bo.until_logged(task_id, b"ready")
    site.server.kill()
    expect(page.locator("#offline")).to_be_visible()
    until(lambda: not processes_with(mark))
    site.server.start()
    expect(page.locator("#offline")).to_be_hidden()
    chromium.excuse_lost_connections()
    assert bo.final(task_id)["state"] == "timeout"

    # 7. On her phone she takes a host back. The borrower keeps his files, and gets a new slot on her other one.
    task_id = bo.submit(first, SLEEP, host=None, resumable=True)
    bo.until_logged(task_id, b"ready")
    second = add_host(site, page, "second")
    offer(page)
    press(page, "Always")
    publish(page, re.compile("00|Now"))
    link(page, "Dashboard")
    expect(page.locator("#fleet")).to_contain_text("In use by bo")
    page.set_viewport_size(PHONE)
    link(page, "Take back first")
    expect(page.locator("#affected")).to_contain_text(f"{task_id} is running")
    page.get_by_label("Stop now").check()
    first.agent.popen.send_signal(signal.SIGSTOP)
    press(page, "Take back")
    expect(page.locator("#reclaim")).to_contain_text("Unconfirmed")
    first.agent.popen.send_signal(signal.SIGCONT)
    expect(page.locator("h1")).to_have_text("first is free")
    assert is_sound(page)
    bo.until(task_id, host=second.id, state="running")
    assert bo.get(f"tasks/{task_id}/outputs/notes").text == "so far"

    # 8. She exports the month by team.
    link(page, "To the dashboard")
    link(page, "Export")
    fill(page, {"From": f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"})
    (row,) = csv.DictReader(download(page, lambda: press(page, "Download CSV")).read_text().splitlines())
    figures = [float(row[name]) for name in ("offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "energy_kwh")]
    assert (row["team"], min(figures) > 0) == ("ecology", True), row
