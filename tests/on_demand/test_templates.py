"""`make test-pytorch`: the shipped templates, with PyTorch from the package index and weights from huggingface.co."""

import csv
import os
import re
import subprocess

import pytest

from tests.support import needs
from tests.support.deployment import Site, from_now
from tests.support.videos import video
from tests.support.waiting import until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    needs.sandbox()
    with Site(tmp_path_factory.mktemp("site")) as site:
        index_flags = ["--package-index", os.environ["INDEX"]] if os.environ.get("INDEX") else []
        site.add_host(*index_flags)
        yield site


def run_template(site, folder, *arguments):
    command = [*site.program, "run", "--template", *arguments]
    result = subprocess.run(command, cwd=folder, env=site.cli_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_real_model_looks_at_videos_with_no_network(site, tmp_path):
    (tmp_path / "square.mp4").write_bytes(video(60))
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    run_template(site, tmp_path, "detect-objects", "--param=threshold=0", "--param=stride=30", "--param=annotate=true")
    with (tmp_path / "detections/square.mp4.csv").open() as file:
        assert {row["frame"] for row in csv.DictReader(file)} == {"0", "30"}
    assert "not a video that can be read" in (tmp_path / "detections/summary.csv").read_text()
    assert (tmp_path / "detections/square.mp4.annotated.mp4").exists()


def test_the_training_example_ends_the_same_when_it_is_interrupted(site, tmp_path):
    options = ("train-example", "--param=epochs=40", "--cpus=1")
    unbroken = run_template(site, tmp_path, *options)
    task_id = run_template(site, tmp_path, *options, "--detach").strip()
    site.borrower.until_logged(task_id, b"Epoch 3 of")
    reclaim = {"mode": "notice", "notice_seconds": 0, "until": from_now(10)}
    site.owner.ok("POST", f"hosts/{site.hosts[0].id}/reclaim/", reclaim)
    until(lambda: site.borrower.task(task_id)["attempt"] == 2)
    assert site.borrower.final(task_id)["state"] == "completed"
    resumed = site.borrower.log(task_id).decode()
    assert "Going on from step" in resumed
    assert re.findall("Epoch 40.*", resumed) == re.findall("Epoch 40.*", unbroken)
