import csv
import sys
import zipfile
from pathlib import Path

from playwright.sync_api import expect

from gputide.templates.shipped import detect_objects
from tests.support.browser import PASSWORD, download, fill, is_sound, link, press
from tests.support.videos import video

# The shipped job, with a detector of bright squares in place of the model. Its first attempt hangs at the 58th video.
DEFINITION = f"""
title = "Detect objects in videos"
command = ["{sys.executable}", "{{script}}", "--model=squares", "--threshold={{threshold}}"]
reads_videos = true
work_units = "frames"
defaults = {{ resumable = true }}
params = {{ threshold = {{ type = "number", label = "Least confidence", default = 0.7 }} }}
"""
SQUARES = """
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


def test_a_field_scientist_finds_animals_in_200_videos_with_no_terminal(site, mailbox, chromium, tmp_path):
    host, script = site.add_host("--unconfined"), Path(detect_objects.__file__).read_text().partition("if __name__")[0]
    site.add_template("detect-objects", DEFINITION, script + SQUARES)
    (folder := tmp_path / "Été 2026").mkdir()
    (folder / "cassé.mp4").write_bytes(b"torn")
    clip, page = video(2), chromium.visitor(site.url)
    for number in range(1, 200):
        (folder / f"caméra {number:03}.mp4").write_bytes(clip)

    # 1. She follows an invitation, and drops in a folder with spaces and accents in its names.
    site.root.ok("POST", "invitations/", {"email": "zoe@example.org"})
    page.goto(mailbox.link("zoe@example.org", "invites you"))
    assert is_sound(page)
    fill(page, {"Username": "zoë", "Password": PASSWORD})
    page.keyboard.press("Enter")
    link(page, "Book a task")
    link(page, "Detect objects in videos")
    expect(page.locator("#quote")).to_contain_text("Drop in the videos")
    page.get_by_label("A folder").set_input_files(folder)

    # 2. and 3. The unreadable one is flagged at once, and the quote says when, and whose machine will hold the files.
    for words in (
        "199 videos: 398 frames, 48 pixels",
        "cassé.mp4",
        "Starts now",
        "reserved until",
        "olga\u2019s machine",
    ):
        expect(page.locator("#quote")).to_contain_text(words)
    assert is_sound(page)
    press(page, "Book")

    # 4. She sees how far it is. After an interruption, finished videos are not redone.
    expect(page.locator("#log")).to_contain_text("57 of 200")
    expect(page.locator("#progress")).to_contain_text("114 of 399")
    expect(page.locator("#status")).to_contain_text("Probably done")
    site.owner.ok("POST", f"hosts/{host.id}/reclaim/", {"mode": "now"})
    expect(page.locator("#status")).to_contain_text("It waits")
    assert is_sound(page)
    site.owner.ok("DELETE", f"hosts/{host.id}/reclaim/")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#attempts li")).to_have_count(2)

    # 5. She gets a mail and a ZIP, runs it again with nothing uploaded, and later deletes the data.
    page.goto(mailbox.link("zoe@example.org", "has finished"))
    with zipfile.ZipFile(download(page, lambda: link(page, "Download ZIP"))) as results:
        summary = list(csv.DictReader(results.read("detections/summary.csv").decode().splitlines()))
        assert (len(results.read("looked-at")), sum(row["objects"] == "2" for row in summary)) == (398, 199)
    assert [row["video"] for row in summary if row["problem"]] == ["Été 2026/cassé.mp4"]
    sent = []
    page.on("request", lambda request: "/uploads/" in request.url and sent.append(request))
    link(page, "Run again")
    fill(page, {"Least confidence": "0.5"})
    expect(page.locator("#command-line")).to_contain_text("--param threshold=0.5")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    link(page, "caméra 001.mp4.csv")
    expect(page.locator("#preview tbody tr").first).to_contain_text("0.5")
    assert (is_sound(page), sent) == (True, [])
    link(page, "Tasks")
    page.get_by_label("Choose all").check()
    press(page, "Delete their files")
    assert is_sound(page)
    press(page, "Delete")
    expect(page.locator("main")).to_contain_text("Deleted the files of 2 tasks")
    host.until_idle()
    assert [path for path in (site.folder / "data/files").rglob("*") if path.is_file()] == []
