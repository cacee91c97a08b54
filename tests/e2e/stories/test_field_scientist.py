import csv
import io
import sys
import zipfile
from pathlib import Path

from gputide.templates.shipped import detect_objects
from tests.support.archives import zipped
from tests.support.deployment import Api, Browser
from tests.support.videos import video
from tests.support.waiting import until

# The shipped job, with a detector of bright squares in place of the model. Its first attempt hangs at the 58th video.
DEFINITION = f"""
title = "Detect objects in videos"
command = ["{sys.executable}", "{{script}}", "--model=squares", "--threshold={{threshold}}"]
reads_videos = true
work_units = "frames"
defaults = {{ resumable = true }}
params = {{ threshold = {{ type = "number", default = 0.7 }} }}
"""
SQUARES = """
def load_model(name, threshold):
    import time
    seen = []
    def detect(images):
        seen.extend(images)
        time.sleep(600 * (len(seen) > 2 * 57 and threshold > 0.6 and os.environ["GPUTIDE_ATTEMPT"] == "1"))
        with open("looked-at", "a") as tally:
            tally.write("." * len(images))
        return [[["square", threshold, *image.getbbox()]] for image in images]
    return detect, False

main()
"""


def test_a_field_scientist_finds_animals_in_200_videos_with_no_terminal(site, mailbox):
    host = site.add_host("--unconfined")
    site.add_template(
        "detect-objects", DEFINITION, Path(detect_objects.__file__).read_text().partition("if __name__")[0] + SQUARES
    )

    # 1. She follows an invitation, and drops in a folder with spaces and accents in its names.
    site.root.ok("POST", "invitations/", {"email": "zoe@example.org"})
    browser = Browser(site)
    browser.submit(mailbox.link("zoe@example.org", "invites you"), username="zoë", password="a long passphrase")
    zoe, clip = Api(site.url, browser.token()), video(2)
    videos = {f"Été 2026/caméra {number:03}.mp4": clip for number in range(1, 200)} | {"Été 2026/cassé.mp4": b"torn"}
    body = {"template": "detect-objects", "inputs": [{"upload": zoe.upload(zipped(videos)), "unpack": True}]}

    # 2. and 3. The unreadable one is flagged at once, and the quote says when, and whose machine will hold the files.
    quote = zoe.ok("POST", "quotes/", body)
    assert ("199 videos: 398 frames, 48 pixels" in quote["notes"][0], "cassé.mp4" in quote["notes"][1]) == (True, True)
    assert (quote["fits"], quote["host_owner"], quote["planned_start"] < quote["reserved_until"]) == (
        True,
        "olga",
        True,
    )
    task_id = zoe.ok("POST", "tasks/", body)["id"]

    # 4. She sees how far it is. After an interruption, finished videos are not redone.
    zoe.until_logged(task_id, b"57 of 200")
    until(lambda: zoe.task(task_id)["progress"] == {"done": 114, "total": 399})
    site.owner.ok("POST", f"hosts/{host.id}/reclaim/", {"mode": "now"})
    zoe.until(task_id, state="pending")
    site.owner.ok("DELETE", f"hosts/{host.id}/reclaim/")
    task = zoe.final(task_id)
    assert (task["state"], task["attempt"], task["work_units"]) == ("completed", 2, 398)

    # 5. She gets a mail and a ZIP, runs it again with nothing uploaded, and later deletes the data.
    assert task_id in mailbox.link("zoe@example.org", "has finished")
    with zipfile.ZipFile(io.BytesIO(zoe.get(f"tasks/{task_id}/outputs.zip").content)) as results:
        summary = list(csv.DictReader(results.read("detections/summary.csv").decode().splitlines()))
        assert (len(results.read("looked-at")), sum(row["objects"] == "2" for row in summary)) == (398, 199)
    assert [row["video"] for row in summary if row["problem"]] == ["Été 2026/cassé.mp4"]
    uploads = zoe.ok("GET", "uploads/")["results"]
    again = zoe.final(zoe.ok("POST", f"tasks/{task_id}/rerun/", {"params": {"threshold": 0.5}})["id"])
    assert ",square,0.5," in zoe.get(f"tasks/{again['id']}/outputs/detections/Été 2026/caméra 001.mp4.csv").text
    assert zoe.ok("GET", "uploads/")["results"] == uploads
    for each in (task, again):
        zoe.ok("DELETE", f"tasks/{each['id']}/files/")
    host.until_idle()
    assert [path for path in (site.folder / "data/files").rglob("*") if path.is_file()] == []
