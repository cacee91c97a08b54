"""The pages of all four stories, used by someone who double-clicks, reloads and goes back at every step."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESKTOP, PASSWORD, PHONE, fill, follow, settle
from tests.support.idle_processes import HOLDER_ACCOUNT

# The second click is on a timer of the page's own, so it cannot land on the page that follows.
DOUBLE_CLICK = "button => { button.click(); setTimeout(() => button.click(), 5); }"
USED_INVITATION = "Failed to load resource: the server responded with a status of 404 (Not Found)"
DEFINITION = """
title = "Count"
command = ["python", "-c", "import sys; open('count', 'w').write(sys.argv[1])", "{limit}"]
params = { limit = { type = "number", label = "Limit", default = 3 } }
"""


def double_click(page, name):
    settle(page)
    button = page.get_by_role("button", name=name, exact=isinstance(name, str)).first
    expect(button).to_be_enabled()
    with page.expect_event("load"):
        button.evaluate(DOUBLE_CLICK)


def fumble(page, name, result):
    """Double-click a button, reload, go back and go forward again. The page must show the result each time."""
    address_before = page.url
    double_click(page, name)
    expect(page.locator("main")).to_contain_text(result)
    page.reload()
    expect(page.locator("main")).to_contain_text(result)
    if page.url != address_before:
        page.go_back()
        page.go_forward()
        expect(page.locator("main")).to_contain_text(result)
    assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")


def add_and_lend_a_host(site, page):
    page.goto("/hosts/add/")
    fill(page, {"Name": "lab-1"})
    fumble(page, "Add host", "Paste this on lab-1")
    token = re.search(r"--token (\S+)", page.locator("#command").inner_text())[1]
    (created,) = site.owner.results("hosts/")
    host = site.add_host(lend=False, gpus="4xT4", created=created | {"join_token": token})

    follow(page, "Next: what to offer")
    page.get_by_label("Let people hold its GPUs").check()
    fill(page, {"Memory": "all", "Who has an account on it": f"Bo = {HOLDER_ACCOUNT}"})
    fumble(page, "Next: when to lend it", "Pick the hours")
    page.get_by_role("button", name="Always").click()
    page.get_by_label("GPU 3").uncheck()
    expect(page.locator("#stretches")).to_contain_text("GPU 0, 1, 2")
    fumble(page, "Publish", "GPU 0, 1, 2")

    follow(page, "Blackout or once")
    expect(page.get_by_label("GPU 3")).not_to_be_checked()
    first_day = datetime.now(UTC) + timedelta(days=9)
    fill(page, {"From": f"{first_day:%Y-%m-%d}T00:00", "Until": f"{first_day:%Y-%m-%d}T12:00"})
    fumble(page, "Publish", "blackout")
    assert sorted(window["kind"] for window in site.owner.results("windows/")) == ["blackout", "lend"]
    return host


def book_too_much_then_extend(site, page):
    page.goto("/tokens/")
    fill(page, {"Name": "laptop"})
    fumble(page, "Make a token", "Copy your new token")
    assert [token["name"] for token in site.borrower.results("tokens/")].count("laptop") == 1

    page.goto("/book/")
    fill(page, {"Command": "sleep 600", "GPUs": "9", "Time": "1h"})
    expect(page.locator("#quote")).to_contain_text("Book it with 3 GPUs")
    fumble(page, re.compile("Book it with 3 GPUs"), "Running on lab-1")
    fumble(page, "Extend", "Extended by 30 minutes")
    (task,) = site.borrower.results("tasks/")
    assert task["time_seconds"] == 90 * 60
    return task["id"]


def take_back_and_lend_again(site, page, host, task_id):
    page.goto(f"/hosts/{host.id}/reclaim/")
    page.get_by_text("Only some GPUs").click()
    for number in (2, 3):
        page.get_by_label(f"GPU {number}").uncheck()
    expect(page.locator("#preview")).to_contain_text("GPUs 0, 1 will be free")
    fumble(page, "Take back", "Taking back GPUs 0, 1 of lab-1")
    assert len(host.get()["reclaims"]) == 1
    site.borrower.until(task_id, reason="reclaimed")
    fumble(page, "Lend again", "In use by bo")
    site.borrower.until(task_id, reason="started")


def cancel(page):
    page.reload()
    fumble(page, "Cancel", "Cancel the task?")
    double_click(page, "Cancel the task")
    expect(page.locator("#state")).to_have_text("cancelled")


def hold_two_hours_in_a_row(site, page):
    day = datetime.now(UTC).date() + timedelta(days=2)
    for start, end in (("14:00", "15:00"), ("15:00", "16:00")):
        page.goto("/timeline/slot/")
        fill(page, {"GPUs": "3", "From": f"{day}T{start}", "Until": f"{day}T{end}"})
        fumble(page, "Hold it, to log in", f"{end}.")
        fumble(page, "Book", f"ssh {HOLDER_ACCOUNT}@")
    assert len(site.borrower.results("tasks/", state="scheduled")) == 2


def join_and_run_a_template(site, admins_page, page, chromium):
    admins_page.goto("/invite/")
    fill(admins_page, {"E-mail address": "zoe@example.org"})
    fumble(admins_page, "Invite", "This link is on its way")
    assert len(site.root.results("invitations/")) == 1

    page.goto(admins_page.locator("#link").inner_text())
    fill(page, {"Username": "zoë", "Password": PASSWORD})
    fumble(page, "Create account", "Book a task")
    chromium.problems.remove(USED_INVITATION)  # Going back has shown the page that says that the link is used.
    page.goto("/book/?template=count")
    fumble(page, "Book", "Download ZIP")
    follow(page, "Run again")
    fill(page, {"Limit": "5"})
    fumble(page, "Book", "Download ZIP")
    fumble(page, "Delete its files", "Delete the files of 1 task?")
    double_click(page, "Delete")
    expect(page.locator("main")).to_contain_text("Deleted the files of 1 task")
    expect(page.get_by_role("link", name="count", exact=True)).to_have_count(2)


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desk", "phone"])
def test_every_step_happens_once(site, chromium, signed_in_page, viewport):
    site.add_template("count", DEFINITION)
    owners_page = signed_in_page("olga", viewport=viewport)
    borrowers_page = signed_in_page("bo", viewport=viewport)
    admins_page = signed_in_page("root", viewport=viewport)

    host = add_and_lend_a_host(site, owners_page)
    task_id = book_too_much_then_extend(site, borrowers_page)
    take_back_and_lend_again(site, owners_page, host, task_id)
    cancel(borrowers_page)
    hold_two_hours_in_a_row(site, borrowers_page)
    join_and_run_a_template(site, admins_page, chromium.visitor(site.url, viewport=viewport), chromium)
    chromium.excuse_lost_connections()
