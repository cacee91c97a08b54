import re
import shlex

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.deployment import Process, Site, clean_environment
from tests.support.waiting import until

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SCRIPT = rb"""
import os, time
os.write(1, b"10%\r50%\r100%\n\x00\xff caf\xc3")
time.sleep(1)
os.write(1, b"\xa9 <script>document.title = 'hacked'</script>\n")
open("model.txt", "w").write("weights")
"""


@pytest.fixture
def page():
    chromium = needs.program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page, problems = browser.new_page(timezone_id="Europe/Berlin"), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request.url))
        expect.set_options(timeout=60_000)
        yield page
        assert problems == []


def test_from_the_first_start_to_a_finished_task_in_a_browser(page, tmp_path):
    with Site(tmp_path) as site:
        page.goto(until(lambda: re.search(r"http\S+/setup/\S+", site.server.log.read_text()))[0])
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill("a long passphrase")
        page.get_by_role("button", name="Create account").click()
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill("a long passphrase")
        page.get_by_role("button", name="Sign in").click()

        page.get_by_role("link", name="Hosts").click()
        page.get_by_label("Name").fill("lab")
        page.get_by_role("button", name="Add host").click()
        pasted = shlex.split(page.locator("#command").inner_text())[1:]
        flags = ["--simulate-gpus", "2xRTX 4090", *([] if needs.has_sandbox() else ["--unconfined"])]
        agent = Process([*site.program, *pasted, *flags], clean_environment(HOME=str(tmp_path)), tmp_path / "agent.log")
        try:
            page.get_by_role("link", name="Go to lab").click()
            expect(page.locator("#live")).to_contain_text("RTX 4090 (simulated)")
            page.get_by_label("Every week").fill("always")
            page.get_by_role("button", name="Publish").click()
            expect(page.locator("#stretches")).to_contain_text(re.compile("CES?T"))
            expect(page.locator("#charts canvas")).to_have_count(4)

            page.get_by_role("link", name="Book", exact=True).click()
            page.get_by_label("Files").set_input_files({"name": "train.py", "mimeType": "text/plain", "buffer": SCRIPT})
            page.get_by_label("Command").fill("python train.py")
            expect(page.locator("#quote")).to_contain_text("no history")
            page.get_by_role("button", name="Book").click()
            expect(page.locator("#state")).to_have_text("completed")
            expect(page.locator("#log")).to_contain_text("\ufffd café <script>")
            assert (page.locator("#log").inner_text().splitlines()[0], "hacked" in page.title()) == ("100%", False)
            with page.expect_download() as download:
                page.get_by_role("link", name="model.txt").click()
            assert download.value.path().read_text() == "weights"

            page.get_by_label("Main").get_by_role("link", name="Notices").click()
            page.get_by_role("link", name="has finished").click()
            page.get_by_role("button", name="Run again").click()
            expect(page.locator("#state")).to_have_text("completed")
            page.get_by_role("link", name="Delete its files").click()
            page.get_by_role("button", name="Delete").click()
            expect(page.locator("#side")).not_to_contain_text("model.txt")
            page.get_by_role("link", name="API").click()
            expect(page.locator("body")).to_contain_text("/api/v1/tasks/")
        finally:
            agent.kill()
