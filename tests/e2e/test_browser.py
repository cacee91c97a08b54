"""What only a browser can show. The stories walk the rest."""

import hashlib
import random
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import PASSWORD, download, fill, is_sound, link, press, set_password, sign_in, tour
from tests.support.demo import demo
from tests.support.deployment import Site
from tests.support.waiting import until

SCRIPT = rb"""
import os, time
os.write(1, b"10%\r50%\r100%\n\x00\xff caf\xc3")
time.sleep(1)
os.write(1, b"\xa9 <script>document.title = 'hacked'</script>\n")
print(*(f"step {n} (loss)" for n in range(40_000)), sep="\n")
open("model.txt", "w").write("weights")
"""
HASH = "import hashlib; print(hashlib.sha256(open('data.bin', 'rb').read()).hexdigest())"


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


@pytest.fixture
def page(site, chromium):
    site.add_host()
    page = set_password(chromium.visitor(site.url), site.password_link("bo"))
    page.goto("/book/")
    return page


def test_a_new_site_is_set_up_and_its_empty_pages_are_sound(chromium, tmp_path):
    with Site(tmp_path) as site:
        page = chromium.visitor(site.url)
        page.goto(until(lambda: re.search(r"http\S+/setup/\S+", site.server.log.read_text()))[0])
        assert is_sound(page)
        fill(page, {"Username": "ada", "Password": PASSWORD})
        press(page, "Create account")
        press(page, "Sign out")
        assert is_sound(page)
        sign_in(page, "ada")
        for path in ("/", "/timeline/", "/tasks/", "/hosts/", "/notices/", "/dashboard/", "/predictor/", "/quotas/"):
            page.goto(path)
            assert (is_sound(page), page.locator(".empty-subtitle").count() > 0) == (True, True), path
        page.goto("/tokens/")
        link(page, "API")
        expect(page.locator("body")).to_contain_text("/api/v1/tasks/")


def test_every_page_of_the_demo_is_sound(chromium, tmp_path):
    with demo(tmp_path) as site:
        page = sign_in(chromium.visitor(site.url), "demo", site.password)
        assert len([kind for kind in tour(page) if is_sound(page)]) > 30
        page.close()


def test_a_log_reads_as_in_a_terminal_and_is_searched_whole(page):
    page.get_by_label("Files", exact=True).set_input_files(file("train.py", SCRIPT))
    fill(page, {"Command": "python train.py"})
    expect(page.locator("#command-line")).to_contain_text("-- python train.py")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#log")).to_contain_text("step 39999")
    page.reload()
    expect(page.locator("#matches")).to_have_text("Only its end")
    for words, found in (("%", "100%"), ("CAFÉ", "\ufffd café <script>document"), ("p 7 (", "step 7 (loss)")):
        fill(page, {"Search the log": words})
        expect(page.locator("#log")).to_contain_text(found)
        expect(page.locator("#matches")).to_have_text("1 line")
        assert ("50%" in page.locator("#log").inner_text(), "hacked" in page.title()) == (False, False)
    link(page, "model.txt")
    expect(page.locator("#preview pre")).to_have_text("weights")
    assert download(page, lambda: link(page, "Download, 7")).read_text() == "weights"


def test_an_upload_goes_on_after_a_lost_connection_and_survives_a_refusal(page, chromium):
    content, offsets = random.Random(1).randbytes(20 * 2**20), []

    def drop_the_second_chunk_once(route):
        offsets.append(int(route.request.url.rpartition("=")[2]) // 2**20)
        route.abort() if offsets == [0, 8] else route.continue_()

    page.route(re.compile(r"/uploads/.*offset="), drop_the_second_chunk_once)
    page.get_by_label("Files", exact=True).set_input_files(file("data.bin", content))
    fill(page, {"Command": f'python -c "{HASH}"', "GPUs": "99"})
    press(page, "Book")
    expect(page.locator("#booking .wrong, #booking .note").first).to_contain_text("No host has 99")
    expect(page.locator(".uploads")).to_contain_text("data.bin")
    fill(page, {"GPUs": "1"})
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text(hashlib.sha256(content).hexdigest())
    chromium.excuse_lost_connections()
    assert offsets == [0, 8, 8, 16]


def test_a_folder_goes_without_its_credentials_and_a_new_one_replaces_it_when_it_is_run_again(page, tmp_path):
    (tmp_path / "project/.ssh").mkdir(parents=True)
    for name, text in {".env": "KEY=1", ".ssh/id": "", "run.sh": "echo old: $(ls -A | wc -l) files"}.items():
        (tmp_path / "project" / name).write_text(text)
    page.get_by_label("A folder").set_input_files(tmp_path / "project")
    expect(page.locator(".uploads")).to_contain_text(re.compile(r"1 file, .*Left out: .*\.env"))
    for prefix in "ab":
        page.get_by_label("Files", exact=True).set_input_files([file(f"{prefix}{n}", b"") for n in range(12)])
    fill(page, {"Command": "sh run.sh"})
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text("old: 25 files")
    link(page, "Run again")
    (tmp_path / "project/run.sh").write_text("echo new")
    page.get_by_label("A folder").set_input_files(tmp_path / "project")
    press(page, "Book")
    expect(page.locator("#log")).to_contain_text("new")


def test_a_time_is_booked_with_the_keyboard_alone(site, page):
    def go_to(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if (
                page.evaluate(
                    "(({labels, innerText}) => (labels?.[0]?.innerText ?? innerText).trim())(document.activeElement)"
                )
                == name
            ):
                return
        pytest.fail(f"Tab does not reach {name}.")

    def follow(name):
        go_to(name)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    follow("Timeline")
    follow("Book a time")
    go_to("Host")
    page.keyboard.type(site.hosts[-1].name)
    # A date field's keys differ with the browser's language.
    hours = page.evaluate("[1, 2].map((n) => new Date(Date.now() + n * 3.6e6).toLocaleString('sv').slice(0, 16))")
    fill(page, {label: hour.replace(" ", "T") for label, hour in zip(("From", "Until"), hours, strict=True)})
    follow("Run a task")
    go_to("Command")
    page.keyboard.type("true")
    go_to("A folder")
    follow("Book")
    expect(page.locator("#state")).to_have_text("scheduled")
    follow("Cancel")
    expect(page.locator("#state")).to_have_text("cancelled")
