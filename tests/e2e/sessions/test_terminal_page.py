"""The terminal on the site, in Chromium."""

import asyncio
import re

from playwright.sync_api import expect

from gputide.core.sessions import tunnels
from tests.support import browser
from tests.support.deployment import Browser


def test_the_page_has_a_terminal_until_its_user_signs_out(site, task_id, borrowers_page):
    page = borrowers_page
    page.goto(f"{site.url}/tasks/{task_id}/")
    page.get_by_role("link", name="Terminal").click()
    screen = page.locator(".xterm-rows")
    expect(screen).to_contain_text("gputide:/task$")
    page.keyboard.type('seq 50000; echo "<b>$WORD</b>" $(stty size | wc -w)\n')
    expect(screen).to_contain_text("<b>inside</b> 2")

    page.keyboard.type("exit\n")
    expect(page.get_by_role("status").filter(has_text="The shell has ended.")).to_be_visible()
    page.get_by_role("button", name="Open a new shell").click()
    expect(screen).to_contain_text(re.compile(r"exit\s*gputide:/task\$"))
    page.evaluate("""() => {
        const form = document.querySelector("form[action*=logout]");
        fetch(form.action, {method: "POST", body: new FormData(form)});
    }""")
    expect(page.get_by_text("no longer valid")).to_be_visible()


def test_another_sites_page_cannot_open_a_terminal(site, task_id, borrowers_password):
    signed_in = Browser(site)
    signed_in.submit("/accounts/login/", login="bo", password=browser.PASSWORD)

    async def first_news(origin):
        headers = {"Cookie": f"sessionid={signed_in.cookies['sessionid']}", "Origin": origin}
        channel = await tunnels.dial(f"{site.url}/tasks/{task_id}/terminal/session/", headers)
        try:
            return await tunnels.receive_news(channel)
        finally:
            await channel.close()

    assert asyncio.run(first_news("http://localhost:6006")).code == "wrong_origin"
    assert asyncio.run(first_news(site.url)).kind == "ready"
