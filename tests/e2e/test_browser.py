"""Behaviour that only a real browser can show. The stories cover the other pages and forms."""

import hashlib
import random
import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    PASSWORD,
    assert_accessible,
    centre,
    download,
    drag,
    fill,
    follow,
    press,
    sign_in,
    visit_each_kind_of_page,
)
from tests.support.demo import demo
from tests.support.deployment import Browser, Site
from tests.support.waiting import until

WRITES_AN_AWKWARD_LOG = rb"""
import os, time
os.write(1, b"10%\r50%\r100%\n\x00\xff caf\xc3")
time.sleep(1)
os.write(1, b"\xa9 <script>document.title = 'hacked'</script>\n")
print(*(f"step {n} (loss)" for n in range(40_000)), sep="\n")
open("model.txt", "w").write("weights")
"""
PRINTS_THE_HASH = "import hashlib; print(hashlib.sha256(open('data.bin', 'rb').read()).hexdigest())"
NAME_OF_FOCUSED_ELEMENT = "(document.activeElement.labels?.[0] ?? document.activeElement).innerText.trim()"
TWO_COMING_HOURS = "[1, 2].map((n) => new Date(Date.now() + n * 3.6e6).toLocaleString('sv').slice(0, 16))"


def chosen_file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


@pytest.fixture
def page(site, borrowers_page):
    """The booking page, on a site with one host."""
    site.add_host()
    borrowers_page.goto("/book/")
    return borrowers_page


def test_a_new_site_is_set_up_and_its_empty_pages_are_accessible(chromium, tmp_path):
    with Site(tmp_path) as site:
        page = chromium.visitor(site.url)
        setup_link = until(lambda: re.search(r"http\S+/setup/\S+", site.server.log.read_text()))[0]
        page.goto(setup_link)
        assert_accessible(page)
        fill(page, {"Username": "ada", "Password": PASSWORD})
        press(page, "Create account")
        press(page, "Sign out")
        assert_accessible(page)
        sign_in(page, "ada")
        for path in ("/", "/timeline/", "/tasks/", "/hosts/", "/notices/", "/dashboard/", "/predictor/", "/quotas/"):
            page.goto(path)
            assert_accessible(page)
            assert page.locator(".empty-subtitle").count() > 0, path
        page.goto("/tokens/")
        follow(page, "API")
        expect(page.locator("body")).to_contain_text("/api/v1/tasks/")


def test_every_page_of_the_demo_is_accessible(chromium, tmp_path):
    with demo(tmp_path) as site:
        page = sign_in(chromium.visitor(site.url), "demo", site.password)
        kinds = []
        for kind in visit_each_kind_of_page(page):
            assert_accessible(page)
            kinds.append(kind)
        assert len(kinds) > 30
        page.close()


def test_a_log_reads_as_in_a_terminal_and_is_searched_whole(page):
    page.get_by_label("Files", exact=True).set_input_files(chosen_file("train.py", WRITES_AN_AWKWARD_LOG))
    fill(page, {"Command": "python train.py"})
    expect(page.locator("#command-line")).to_contain_text("-- python train.py")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#log")).to_contain_text("step 39999")
    page.reload()
    expect(page.locator("#matches")).to_have_text("Only its end")
    lines_by_search = {"%": "100%", "CAFÉ": "\ufffd café <script>document", "p 7 (": "step 7 (loss)"}
    for search, line in lines_by_search.items():
        fill(page, {"Search the log": search})
        expect(page.locator("#log")).to_contain_text(line)
        expect(page.locator("#matches")).to_have_text("1 line")
        assert "50%" not in page.locator("#log").inner_text()
        assert "hacked" not in page.title()
    follow(page, "model.txt")
    expect(page.locator("#preview pre")).to_have_text("weights")
    downloaded = download(page, lambda: follow(page, "Download, 7"))
    assert downloaded.read_text() == "weights"


def test_an_upload_goes_on_after_a_lost_connection_and_survives_a_refusal(page, chromium, tmp_path):
    content = random.Random(1).randbytes(20 * 2**20)
    (tmp_path / "data.bin").write_bytes(content)
    offsets_mib = []

    def drop_the_second_chunk_once(route):
        offset = int(route.request.url.rpartition("=")[2])
        offsets_mib.append(offset // 2**20)
        if offsets_mib == [0, 8]:
            route.abort()
        else:
            route.continue_()

    page.route(re.compile(r"/uploads/.*offset="), drop_the_second_chunk_once)
    page.get_by_label("Files", exact=True).set_input_files(tmp_path / "data.bin")
    fill(page, {"Command": f'python -c "{PRINTS_THE_HASH}"', "GPUs": "99"})
    press(page, "Book")
    expect(page.locator("#booking .wrong, #booking .note").first).to_contain_text("No host has 99")
    expect(page.locator(".uploads")).to_contain_text("data.bin")
    fill(page, {"GPUs": "1"})
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text(hashlib.sha256(content).hexdigest())
    chromium.excuse_lost_connections()
    assert offsets_mib == [0, 8, 8, 16]


def test_a_folder_goes_without_its_credentials_and_a_new_one_replaces_it_when_it_is_run_again(page, project):
    (project / ".ssh").mkdir()
    for name, text in {".env": "KEY=1", ".ssh/id": "", "run.sh": "echo old: $(ls -A | wc -l) files"}.items():
        (project / name).write_text(text)
    page.get_by_label("A folder").set_input_files(project)
    expect(page.locator(".uploads")).to_contain_text(re.compile(r"1 file, .*Left out: .*\.env"))
    for prefix in "ab":
        files = [chosen_file(f"{prefix}{number}", b"") for number in range(12)]
        page.get_by_label("Files", exact=True).set_input_files(files)
    fill(page, {"Command": "sh run.sh"})
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text("old: 25 files")
    follow(page, "Run again")
    (project / "run.sh").write_text("echo new")
    page.get_by_label("A folder").set_input_files(project)
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text("new")


def drag_on_last_card(page, host):
    page.goto(f"/timeline/?day={date.today() + timedelta(days=2)}")
    _, row_y = centre(page.locator(".ec-row-head", has_text=host.name).last)
    day_x, _ = centre(page.locator("#timeline .ec-body .ec-day").first)
    drag(page, (day_x, row_y), (day_x + 60, row_y))
    expect(page.locator("#slot")).to_be_visible()


def test_the_timeline_says_when_the_card_need_not_be_the_one_that_was_dragged_on(chromium, prepared, tmp_path):
    # The shared site has the hosts of earlier tests, which can push a new one off the timeline's first page.
    with Site(tmp_path, prepared=prepared) as site:
        Browser(site).set_password(prepared.password_paths["bo"], PASSWORD)
        page = sign_in(chromium.visitor(site.url), "bo", PASSWORD)
        note = page.get_by_text("which need not be GPU")

        drag_on_last_card(page, site.add_host(gpus="1xRTX 4090"))
        expect(note).to_be_hidden()

        drag_on_last_card(page, site.add_host(gpus="2xRTX 4090"))
        expect(note).to_contain_text("GPU 1")
        expect(note).to_be_visible()
        page.close()


def tab_to(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate(NAME_OF_FOCUSED_ELEMENT) == name:
            return
    pytest.fail(f"Tab does not reach {name}.")


def tab_to_and_enter(page, name):
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_a_time_is_booked_with_the_keyboard_alone(site, page):
    tab_to_and_enter(page, "Timeline")
    tab_to_and_enter(page, "Book a time")
    tab_to(page, "Host")
    page.keyboard.type(site.hosts[-1].name)
    # The dates are filled in directly, because the keys to type depend on the browser's language.
    start, end = page.evaluate(TWO_COMING_HOURS)
    fill(page, {"From": start.replace(" ", "T"), "Until": end.replace(" ", "T")})
    tab_to_and_enter(page, "Run a task")
    tab_to(page, "Command")
    page.keyboard.type("true")
    tab_to(page, "A folder")
    tab_to_and_enter(page, "Book")
    expect(page.locator("#state")).to_have_text("scheduled")
    tab_to_and_enter(page, "Cancel")
    tab_to_and_enter(page, "Cancel the task")
    expect(page.locator("#state")).to_have_text("cancelled")
