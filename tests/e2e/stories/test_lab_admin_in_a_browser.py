"""A lab admin lends her servers from a browser."""

import csv
import re
import signal
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible, centre, download, drag, fill, follow, press
from tests.support.idle_processes import idle_process
from tests.support.nvml import busy_card, card
from tests.support.waiting import processes_with, until

SAVES_NOTES_AND_SLEEPS = "import time; open('notes', 'w').write('so far'); print('ready'); time.sleep(600)"
NIGHT_AND_WEEKEND_HOURS = 5 * 13 + 2 * 24


def add_host(site, page, name, **options):
    """Add a host on the page, and start its agent with the token that the page shows."""
    follow(page, "Dashboard")
    follow(page, "Add a host")
    fill(page, {"Name": name})
    press(page, "Add host")
    expect(page.locator("#agent")).to_contain_text("Waiting for its agent")
    token = re.search(rf"--server {site.url} --token (\S+)", page.locator("#command").inner_text())[1]
    (created,) = (host for host in site.owner.results("hosts/") if host["name"] == name)
    return site.add_host(lend=False, created=created | {"join_token": token}, **options)


def offer_to_ecology(page):
    follow(page, "Next: what to offer")
    fill(page, {"CPUs": "1", "Memory": "2G", "Seconds between two tasks": "0"})
    page.get_by_label("Only these teams").check()
    page.get_by_label("ecology", exact=True).check()
    press(page, "Next: when to lend it")


def publish(page, preview):
    expect(page.locator("#preview")).to_contain_text(preview)
    press(page, "Publish")
    expect(page.locator("main")).to_contain_text("Published.")


def test_a_lab_admin_lends_two_servers_and_takes_one_back(site, mailbox, chromium, signed_in_page, driver, marker):
    bo = site.borrower
    page = signed_in_page("olga", timezone_id="UTC")
    site.says("teams", "add", "ecology", "bo", user=site.root)

    # 1. She pastes one command, and sees the self-test and what a borrower can reach.
    cards = [card(f"GPU-{number}", minor=number) for number in range(4)]
    driver.show(*cards)
    first = add_host(site, page, "first", gpus=None, env=driver.env)
    for subject in ("GPU", "driver", "disk", "clock", "isolation"):
        expect(page.locator("#self-test")).to_contain_text(subject, ignore_case=True)
    expect(page.locator("#reach")).to_contain_text("Network")
    expect(page.locator("#paste")).to_be_hidden()
    assert_accessible(page)

    # 2. and 3. She lends 3 of 4 cards to one team. Friday evening to Monday morning is one stretch.
    offer_to_ecology(page)
    press(page, "Nights and weekends")
    page.get_by_label("GPU 3").uncheck()
    expect(page.locator("#week .on")).to_have_count(NIGHT_AND_WEEKEND_HOURS)
    expect(page.locator("#stretches")).to_contain_text("GPU 0, 1, 2")
    assert_accessible(page)
    publish(page, re.compile(r"(Fri [^:]*|Today|Tomorrow) 19:00 to Mon [^:]* 08:00"))
    (host,) = bo.results("hosts/")
    assert host["cpus"] == 1
    assert host["memory_mib"] == 2048
    assert site.prepared_user("sam").results("hosts/") == []

    # She paints Wednesday's lunch hours in as well.
    hour_cells = page.locator("#week i")
    wednesday_noon = 2 * 24 + 12
    expect(page.locator("#week:not(.behind) .on")).to_have_count(NIGHT_AND_WEEKEND_HOURS)
    drag(page, centre(hour_cells.nth(wednesday_noon)), centre(hour_cells.nth(wednesday_noon + 1)))
    expect(page.get_by_label("The same in words")).to_have_value(re.compile("Wed 12:00-14:00"))

    # 4. Before she blocks out a deadline week, she sees what that displaces.
    evening = datetime.now(UTC).replace(hour=20, minute=0, second=0, microsecond=0) + timedelta(days=5)
    booked = bo.submit(first, "pass", not_before=evening.isoformat())
    bo.until(booked, state="scheduled")
    follow(page, "Blackout or once")
    days = {"From": evening - timedelta(days=2), "Until": evening + timedelta(days=5)}
    fill(page, {label: f"{day:%Y-%m-%d}T00:00" for label, day in days.items()})
    expect(page.locator("#affected")).to_contain_text(booked)
    assert_accessible(page)
    assert bo.results("notices/") == []
    publish(page, "It displaces 1 booking")
    assert "withdrew lent time" in mailbox.text("bo@example.org", "has been moved")
    bo.cancel(booked)

    # 5. A lab member is still on the card when the lent time begins. They are left alone, and the borrower is moved.
    follow(page, "Weekly")
    press(page, "Always")
    for number in (1, 2):
        page.get_by_label(f"GPU {number}").uncheck()
    publish(page, re.compile("GPU 0(?!,)"))
    follow(page, "Dashboard")
    # The agent is paused, so that the card is taken between the booking and its start.
    first.agent.popen.send_signal(signal.SIGSTOP)
    task_id = bo.submit(first, SAVES_NOTES_AND_SLEEPS, marker, grace_seconds=1, time_seconds=8)
    bo.until(task_id, state="scheduled")
    with idle_process() as member:
        driver.show(busy_card("GPU-0", member.pid), *cards[1:])
        first.agent.popen.send_signal(signal.SIGCONT)
        expect(page.locator("#fleet")).to_contain_text("Yours, in use")
        expect(page.locator("#fleet .note")).to_contain_text(task_id)
        assert "was in use" in mailbox.text("bo@example.org", f"{task_id} has been")
        assert member.poll() is None
    driver.show(*cards)

    # 6. The card is empty on time although the server is down, and her page says that it is.
    bo.until_logged(task_id, b"ready")
    site.server.kill()
    expect(page.locator("#offline")).to_be_visible()
    until(lambda: not processes_with(marker))
    site.server.start()
    expect(page.locator("#offline")).to_be_hidden()
    chromium.excuse_lost_connections()
    assert bo.final(task_id)["state"] == "timeout"

    # 7. On her phone she takes a host back. The borrower keeps his files, and gets a new slot on her other one.
    task_id = bo.submit(first, SAVES_NOTES_AND_SLEEPS, host=None, resumable=True)
    bo.until_logged(task_id, b"ready")
    second = add_host(site, page, "second")
    offer_to_ecology(page)
    press(page, "Always")
    publish(page, re.compile("00|Now"))
    follow(page, "Dashboard")
    expect(page.locator("#fleet")).to_contain_text("In use by bo")
    page.set_viewport_size(PHONE)
    follow(page, "Take back first")
    expect(page.locator("#affected")).to_contain_text(f"{task_id} is running")
    page.get_by_label("Stop now").check()
    first.agent.popen.send_signal(signal.SIGSTOP)
    press(page, "Take back")
    expect(page.locator("#reclaim")).to_contain_text("Unconfirmed")
    first.agent.popen.send_signal(signal.SIGCONT)
    expect(page.locator("h1")).to_have_text("first is free")
    assert_accessible(page)
    bo.until(task_id, host=second.id, state="running")
    assert bo.output(task_id, "notes") == "so far"

    # 8. She exports the month by team.
    follow(page, "To the dashboard")
    follow(page, "Export")
    fill(page, {"From": f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"})
    export = download(page, lambda: press(page, "Download CSV"))
    (row,) = csv.DictReader(export.read_text().splitlines())
    assert row["team"] == "ecology"
    for column in ("offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "energy_kwh"):
        assert float(row[column]) > 0, row
