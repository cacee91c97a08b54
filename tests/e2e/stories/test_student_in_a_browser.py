"""A student holds a GPU from a browser."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.support.browser import assert_accessible, centre, drag, fill, follow, press
from tests.support.idle_processes import CAN_SWITCH_USER, HOLDER_ACCOUNT, holders_process, idle_process
from tests.support.nvml import busy_card, card


def hold_now(page, host, length):
    page.goto("/book/")
    follow(page, "Hold a GPU")
    fill(page, {"Time": length})
    press(page, "Book")
    expect(page.locator("#status")).to_contain_text(host.name)


def test_a_student_wants_a_gpu_and_a_shell_for_the_afternoon(site, mailbox, signed_in_page, driver):
    driver.show(card("GPU-a"))
    host = site.add_host(lend=False, gpus=None, env=driver.env)
    site.says("teams", "add", "lab", "bo", user=site.root)
    page = signed_in_page("bo")

    # The owner lets the lab hold the GPU.
    owners_page = signed_in_page("olga")
    owners_page.goto(f"/hosts/{host.id}/settings/")
    for label in ("Only these teams may book it", "lab", "Let people hold its GPUs and log in"):
        owners_page.get_by_label(label, exact=True).check()
    fill(owners_page, {"Who has an account on it": f"bo = {HOLDER_ACCOUNT}", "Address for ssh": "gpu1.example.org"})
    press(owners_page, "Next: when to lend it")
    press(owners_page, "Always")
    expect(owners_page.locator("#stretches li")).to_have_count(1)
    press(owners_page, "Publish")
    expect(owners_page.locator("#windows")).to_be_visible()

    # 1. She drags from 14:00 to 18:00.
    day = datetime.now(ZoneInfo("Europe/Berlin")).date() + timedelta(days=2)
    follow(page, "Timeline")
    fill(page, {"From": day.isoformat()}, inside=".filters")
    press(page, "Apply")
    expect(page.locator("#timeline .lent")).to_have_count(1)
    day_box = page.locator("#timeline .ec-body .ec-day").first.bounding_box()
    _, row_y = centre(page.locator(".ec-row-head"))
    hour_width = day_box["width"] / 24
    drag(page, (day_box["x"] + 14.2 * hour_width, row_y), (day_box["x"] + 17.8 * hour_width, row_y))
    expect(page.locator("#slot_start")).to_have_value(f"{day}T14:00")
    expect(page.locator("#slot_end")).to_have_value(f"{day}T18:00")
    assert_accessible(page)
    press(page, "Hold it, to log in")
    expect(page.locator("#quote")).to_contain_text(re.compile("Starts .*14:00, reserved until .*18:00"))
    press(page, "Book")

    # 2. She is told how to get in.
    for line in (f"ssh {HOLDER_ACCOUNT}@gpu1.example.org", "CUDA_VISIBLE_DEVICES=0", "ssh -L 8888:localhost:8888"):
        expect(page.locator("#login")).to_contain_text(line)
    assert_accessible(page)
    page.goto(f"/timeline/?day={day}")
    follow(page, "Hold of 1 GPU")
    press(page, "Give it back")
    expect(page.locator("h1")).to_have_text("Give it back?")
    press(page, "Give it back")
    expect(page.locator("#state")).to_have_text("cancelled")

    # 3. Someone else on her card is reported to both, and her own process counts as the hold's.
    owners_page.goto("/dashboard/")
    hold_now(page, host, "25s")
    expect(page.locator("#state")).to_have_text("running")
    with holders_process() as her_process, idle_process() as strangers_process:
        if CAN_SWITCH_USER:
            driver.show(busy_card("GPU-a", strangers_process.pid))
            expect(page.locator("#side")).to_contain_text("A process of root is on GPU 0")
            expect(owners_page.locator("#fleet .note")).to_contain_text("which bo holds")
        driver.show(busy_card("GPU-a", her_process.pid))
        expect(owners_page.locator(".tiles")).to_contain_text("In use by bo")

        # 4. She is warned before the end.
        assert page.url in mailbox.text("bo@example.org", "about to be stopped")
        expect(page.locator("#state")).to_have_text("completed")
    driver.show(card("GPU-a"))

    # 5. If she never comes, the card goes to the tasks that wait.
    owners_page.goto(f"/hosts/{host.id}/settings/")
    fill(owners_page, {"Who has an account on it": "bo = nobody-is-here", "Release an unused hold after": "3s"})
    press(owners_page, "Save")
    expect(owners_page.locator("main")).to_contain_text("The settings are saved")
    hold_now(page, host, "4h")
    waiting = site.borrower.submit(host, "pass")
    expect(page.locator("#status")).to_contain_text("Nobody had come")
    assert site.borrower.final(waiting)["state"] == "completed"
