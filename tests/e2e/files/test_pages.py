"""Watching a running task's files, and sharing it, in a real browser."""

import zipfile

from playwright.sync_api import expect

from tests.support.browser import assert_accessible, download, fill, follow, press

LOGS_ITS_LOSS = """
import os, time
with open("loss.csv", "w") as losses:
    print("step,loss", "1,0.9", "2,0.5", sep="\\n", file=losses, flush=True)
    while not os.path.exists("go"):
        time.sleep(0.05)
    print("3,0.25", file=losses, flush=True)
    time.sleep(600)
"""


def test_a_loss_curve_grows_on_the_page_and_the_files_come_as_a_zip(site, borrowers_page):
    page = borrowers_page
    bo = site.borrower
    host = site.add_host()
    task_id = bo.submit(host, LOGS_ITS_LOSS, grace_seconds=0)
    page.goto(f"/tasks/{task_id}/")
    follow(page, "See its files as they are now")
    expect(page.locator(".plot")).to_contain_text("ends at 0.5")
    assert_accessible(page)
    host.create_go_file()
    expect(page.locator(".plot")).to_contain_text("ends at 0.25")

    press(page, "Fetch all as a ZIP")
    archive = download(page, lambda: follow(page, "Download ZIP"))
    assert zipfile.ZipFile(archive).read("loss.csv").endswith(b"3,0.25\n")
    assert_accessible(page)

    page.goto(f"/tasks/{task_id}/share/")
    fill(page, {"A colleague": "olga"})
    press(page, "Share")
    expect(page.get_by_role("button", name="Withdraw from olga")).to_be_visible()
    assert_accessible(page)
    press(page, "Withdraw from olga")
    expect(page.locator("main")).to_contain_text("no longer shared with olga")
    bo.cancel(task_id)
    bo.final(task_id)
