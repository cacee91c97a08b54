import getpass
import os
import re
import subprocess
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.support.browser import drag, fill, is_sound, link, middle, press
from tests.support.nvml import StubDriver, card

ACCOUNT = "daemon" if os.geteuid() == 0 else getpass.getuser()
AS_HER = {"user": ACCOUNT} if os.geteuid() == 0 else {}


def hold_now(page, host, length):
    page.goto("/book/")
    link(page, "Hold a GPU")
    fill(page, {"Time": length})
    press(page, "Book")
    expect(page.locator("#status")).to_contain_text(host.name)


def test_a_student_wants_a_gpu_and_a_shell_for_the_afternoon(site, mailbox, page_of, tmp_path):
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a"))
    host = site.add_host(lend=False, gpus=None, env=driver.env)
    site.says("teams", "add", "lab", "bo", user=site.root)
    page, owners = page_of("bo"), page_of("olga")
    owners.goto(f"/hosts/{host.id}/settings/")
    for label in ("Only these teams may book it", "lab", "Let people hold its GPUs and log in"):
        owners.get_by_label(label, exact=True).check()
    fill(owners, {"Who has an account on it": f"bo = {ACCOUNT}", "Address for ssh": "gpu1.example.org"})
    press(owners, "Next: when to lend it")
    press(owners, "Always")
    expect(owners.locator("#stretches li")).to_have_count(1)
    press(owners, "Publish")
    expect(owners.locator("#windows")).to_be_visible()

    # 1. She drags from 14:00 to 18:00.
    day = datetime.now(ZoneInfo("Europe/Berlin")).date() + timedelta(days=2)
    link(page, "Timeline")
    fill(page, {"From": day.isoformat()}, inside=".filters")
    press(page, "Apply")
    expect(page.locator("#timeline .lent")).to_have_count(1)
    box, y = page.locator("#timeline .ec-body .ec-day").first.bounding_box(), middle(page.locator(".ec-row-head"))[1]
    drag(page, *((box["x"] + box["width"] * hour / 24, y) for hour in (14.2, 17.8)))
    expect(page.locator("#slot_start")).to_have_value(f"{day}T14:00")
    expect(page.locator("#slot_end")).to_have_value(f"{day}T18:00")
    assert is_sound(page)
    press(page, "Hold it, to log in")
    expect(page.locator("#quote")).to_contain_text(re.compile("Starts .*14:00, reserved until .*18:00"))
    press(page, "Book")

    # 2. She is told how to get in.
    for line in (f"ssh {ACCOUNT}@gpu1.example.org", "CUDA_VISIBLE_DEVICES=0", "ssh -L 8888:localhost:8888"):
        expect(page.locator("#login")).to_contain_text(line)
    assert is_sound(page)
    page.goto(f"/timeline/?day={day}")
    link(page, "Hold of 1 GPU")
    press(page, "Give it back")
    expect(page.locator("#state")).to_have_text("cancelled")

    # 3. Someone else on her card is reported to both, and her own process counts as the hold's.
    owners.goto("/dashboard/")
    hold_now(page, host, "25s")
    expect(page.locator("#state")).to_have_text("running")
    with subprocess.Popen(["sleep", "600"], **AS_HER) as hers, subprocess.Popen(["sleep", "600"]) as others:
        try:
            if AS_HER:
                driver.show(card("GPU-a", used=4000, pid=others.pid, pid_mib=3990))
                expect(page.locator("#side")).to_contain_text("A process of root is on GPU 0")
                expect(owners.locator("#fleet .note")).to_contain_text("which bo holds")
            driver.show(card("GPU-a", used=4000, pid=hers.pid, pid_mib=3990))
            expect(owners.locator(".tiles")).to_contain_text("In use by bo")

            # 4. She is warned before the end.
            assert page.url in mailbox.text("bo@example.org", "about to be stopped")
            expect(page.locator("#state")).to_have_text("completed")
        finally:
            hers.kill()
            others.kill()
    driver.show(card("GPU-a"))

    # 4. If she never comes, the card goes to the tasks that wait.
    owners.goto(f"/hosts/{host.id}/settings/")
    fill(owners, {"Who has an account on it": "bo = nobody-is-here", "Release an unused hold after": "3s"})
    press(owners, "Save")
    expect(owners.locator("main")).to_contain_text("The settings are saved")
    hold_now(page, host, "4h")
    waiting = site.borrower.submit(host, "pass")
    expect(page.locator("#status")).to_contain_text("Nobody had come")
    assert site.borrower.final(waiting)["state"] == "completed"
