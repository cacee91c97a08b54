"""A field scientist runs a template on her videos, using only a browser."""

import csv
import sys
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gputide.templates.shipped import detect_objects
from tests.support.browser import PASSWORD, assert_accessible, download, fill, follow, press
from tests.support.videos import video

# The template runs the shipped script, with a detector of bright squares in place of the model.
DEFINITION = f"""
title = "Detect objects in videos"
command = ["{sys.executable}", "{{script}}", "--model=squares", "--threshold={{threshold}}"]
reads_videos = true
work_units = "frames"
defaults = {{ resumable = true }}
params = {{ threshold = {{ type = "number", label = "Least confidence", default = 0.7 }} }}
"""
# The first attempt hangs at the 58th video. The file `looked-at` gets a dot for each frame that is examined.
SQUARE_DETECTOR = """
def load_model(name, threshold):
    import time
    seen = []
    def detect(images):
        seen.extend(images)
        if threshold > 0.6 and os.environ["GPUTIDE_ATTEMPT"] == "1":
            time.sleep(600 if len(seen) > 2 * 57 else 0.05 * len(images))
        with open("looked-at", "a") as tally:
            tally.write("." * len(images))
        return [[["square", threshold, *image.getbbox()]] for image in images]
    return detect, False

main()
"""


@pytest.fixture
def videos(tmp_path):
    """A folder with 199 videos of two frames each, and one that cannot be read."""
    folder = tmp_path / "Été 2026"
    folder.mkdir()
    (folder / "cassé.mp4").write_bytes(b"torn")
    clip = video(2)
    for number in range(1, 200):
        (folder / f"caméra {number:03}.mp4").write_bytes(clip)
    return folder


def test_a_field_scientist_finds_animals_in_200_videos_with_no_terminal(site, mailbox, chromium, videos):
    host = site.add_host("--unconfined")
    shipped_script = Path(detect_objects.__file__).read_text().partition("if __name__")[0]
    site.add_template("detect-objects", DEFINITION, shipped_script + SQUARE_DETECTOR)
    page = chromium.visitor(site.url)

    # 1. She follows an invitation, and drops in a folder with spaces and accents in its names.
    site.root.ok("POST", "invitations/", {"email": "zoe@example.org"})
    page.goto(mailbox.link("zoe@example.org", "invites you"))
    assert_accessible(page)
    fill(page, {"Username": "zoë", "Password": PASSWORD})
    page.keyboard.press("Enter")
    follow(page, "Book a task")
    follow(page, "Detect objects in videos")
    expect(page.locator("#quote")).to_contain_text("Drop in the videos")
    page.get_by_label("A folder").set_input_files(videos)

    # 2. and 3. The unreadable one is flagged at once, and the quote says when, and whose machine will hold the files.
    quote = page.locator("#quote")
    expect(quote).to_contain_text("199 videos: 398 frames, 48 pixels")
    expect(quote).to_contain_text("cassé.mp4")
    expect(quote).to_contain_text("Starts now")
    expect(quote).to_contain_text("reserved until")
    expect(quote).to_contain_text("olga\u2019s machine")
    assert_accessible(page)
    press(page, "Book")

    # 4. She sees how far it is. After an interruption, finished videos are not redone.
    expect(page.locator("#log")).to_contain_text("57 of 200")
    expect(page.locator("#progress")).to_contain_text("114 of 399")
    expect(page.locator("#status")).to_contain_text("Probably done")
    host.reclaim_now()
    expect(page.locator("#status")).to_contain_text("It waits")
    assert_accessible(page)
    site.owner.ok("DELETE", f"hosts/{host.id}/reclaim/")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#attempts li")).to_have_count(2)

    # 5. She gets a mail and a ZIP.
    page.goto(mailbox.link("zoe@example.org", "has finished"))
    zip_path = download(page, lambda: follow(page, "Download ZIP"))
    with zipfile.ZipFile(zip_path) as results:
        frames_examined = len(results.read("looked-at"))
        summary = list(csv.DictReader(results.read("detections/summary.csv").decode().splitlines()))
    assert frames_examined == 398
    assert len([row for row in summary if row["objects"] == "2"]) == 199
    assert [row["video"] for row in summary if row["problem"]] == ["Été 2026/cassé.mp4"]

    # 6. She runs it again with nothing uploaded.
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    follow(page, "Run again")
    fill(page, {"Least confidence": "0.5"})
    expect(page.locator("#command-line")).to_contain_text("--param threshold=0.5")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    follow(page, "caméra 001.mp4.csv")
    expect(page.locator("#preview tbody tr").first).to_contain_text("0.5")
    assert_accessible(page)
    assert [url for url in requested_urls if "/uploads/" in url] == []

    # 7. Later she deletes the data.
    follow(page, "Tasks")
    page.get_by_label("Choose all").check()
    press(page, "Delete their files")
    assert_accessible(page)
    press(page, "Delete")
    expect(page.locator("main")).to_contain_text("Deleted the files of 2 tasks")
    host.until_idle()
    assert [path for path in (site.data_dir / "files").rglob("*") if path.is_file()] == []
