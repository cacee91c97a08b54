"""Tasks that are made from templates."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reservations.models import SiteTemplate, Task
from reservations.services.prediction import training
from tests.reservations.cast import Person, seconds_until
from tests.support.archives import zipped
from tests.support.videos import video

DETR = "facebook/detr-resnet-50"
GREET = """
title = "Greet"
command = ["python", "{script}", "{whom}"]
work_units = "times"
defaults = { cpus = 3 }
params = { whom = { type = "text" }, times = { type = "integer", default = 2 } }
"""


def detection_fields(person, files, **fields):
    """Upload the files, and return the fields of a task that runs the detect-objects template on them."""
    inputs = []
    for name, content in files.items():
        placement = {"unpack": True} if name.endswith(".zip") else {"path": name}
        inputs.append({"upload": person.upload(content)} | placement)
    return {"command": None, "time_seconds": None, "template": "detect-objects", "inputs": inputs} | fields


@pytest.fixture
def lab(world):
    return world.machine(installs=True)


@pytest.fixture
def hub(settings):
    """A local stand-in for the model hub, which knows two models."""
    models = {
        DETR: {"pipeline_tag": "object-detection", "safetensors": {"total": 41_630_000}},
        "a/chat": {"pipeline_tag": "text-generation"},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            model = models.get(self.path.removeprefix("/api/models/"))
            self.send_response(200 if model else 401)
            self.end_headers()
            self.wfile.write(json.dumps(model).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings.MODEL_HUB = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def test_frames_height_and_the_models_size_describe_the_task(lab, bo, hub):
    archive = zipped(
        {"Été/b.mkv": video(30, 96, "matroska"), "bad.mov": b"x", "detections/old.mp4": video(9), "a.txt": ""}
    )
    fields = detection_fields(bo, {"a.mp4": video(10), "more.zip": archive}, params={"stride": 4, "annotate": True})
    assert bo.quote(**fields)["notes"][:2] == [
        "2 videos: 40 frames, 84 pixels high on average.",
        "Cannot be read, and will be skipped: 'bad.mov'.",
    ]

    task = bo.book(**fields)
    assert task["workload"] == "detect-objects"
    assert task["variant"] == DETR
    assert task["work_units"] == 10
    assert task["resumable"] is True
    assert task["params"] == {"height": 84, "videos": 2, "model_params_m": 41.63, "threshold": 0.7, "annotate": "true"}

    assignment = lab.assignment(task)
    assert assignment.command[2:] == [f"--model={DETR}", "--threshold=0.7", "--stride=4", "--annotate"]
    assert assignment.hub_models == [DETR]
    assert assignment.network is False
    assert assignment.inputs[-1].path == assignment.command[1]


def test_more_time_is_allowed_for_installing_a_template_the_first_time(lab, bo):
    fields = detection_fields(bo, {"a.mp4": video(2)})
    first = bo.quote(**fields)
    assert seconds_until(first["promised_start"]) == 605
    assert "installs" in first["notes"][-1]

    task = bo.book(**fields)
    lab.start(task)
    lab.finish(task)
    assert seconds_until(bo.quote(**fields)["promised_start"]) == 125


def test_after_a_few_runs_the_reservation_is_predicted_from_the_video(world, lab, bo, outsider):
    for frames in (20, 60, 40):
        task = bo.book(**detection_fields(bo, {"a.mp4": video(frames)}))
        lab.start(task)
        world.jump(frames * 10)
        lab.finish(task)
    training.train()
    prediction = outsider.quote(**detection_fields(outsider, {"long.mp4": video(90)}))["prediction"]
    assert prediction["basis"] == "trained"
    assert prediction["expected_seconds"] == pytest.approx(900, rel=0.05)


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"inputs": []}, "inputs", "at least one video"),
        ({"template": "detect"}, "template", "There are: detect-objects"),
        ({"template": None}, "command", "a command or a template"),
        ({"work_units": 1}, "work_units", "describes"),
        ({"command": ["ls"]}, "command", "not both"),
        ({"params": {"threshold": 7}}, "params", "from 0 up to 1"),
        ({"params": {"model": "a/typo"}}, "params", "no public model"),
        ({"params": {"model": "a/chat"}}, "params", "is for text-generation"),
    ],
)
def test_a_mistake_is_refused_before_it_is_booked(lab, bo, hub, fields, field, cause):
    response = bo.call("POST", "tasks/", detection_fields(bo, {"a.mp4": video(2)}, **fields))
    assert response.status_code == 400, response.content
    assert cause in response.json()["errors"][field][0], response.content


def test_a_hub_that_cannot_be_reached_blocks_no_booking(lab, bo, hub):
    hub.shutdown()
    hub.server_close()
    task = bo.book(**detection_fields(bo, {"a.mp4": video(2)}))
    assert "model_params_m" not in task["params"]


def test_an_admin_writes_a_template_and_a_borrower_overrides_its_defaults(lab, bo):
    admin = Person("ada", admin=True).browser()
    page = "/templates/new/"
    assert "no such parameter or script" in admin.post(page, {"name": "greet", "definition": GREET}).text

    admin.post(page, {"name": "greet", "definition": GREET, "script": "print(1)"})
    listed = {template["name"]: template for template in bo.ok("GET", "templates/")["results"]}
    assert listed["greet"]["params"]["whom"]["required"] is True
    assert listed["greet"]["defaults"] == {"cpus": 3}

    usual = bo.book(command=None, template="greet", params={"whom": " a;b"}, cpus=None)
    own = bo.book(command=None, template="greet", params={"whom": " a;b"}, cpus=1)
    assert usual["command"][2] == " a;b"
    assert usual["work_units"] == 2
    assert usual["cpus"] == 3
    assert own["cpus"] == 1

    SiteTemplate.objects.all().delete()
    assert lab.assignment(usual).inputs[0].path == ".gputide/greet"


def test_the_page_shows_a_quote_for_the_videos_before_they_are_booked(lab, bo):
    client = bo.browser()
    booking_path = "/book/?template=detect-objects"
    quote_path = "/book/quote/?template=detect-objects"
    form = {"gpus": 1, "param_model": DETR, "param_threshold": "0.5"}
    assert "Drop in the videos" in client.post(quote_path, form).text

    form["inputs"] = json.dumps([{"upload": bo.upload(video(12)), "path": "é 1.mp4", "name": "é 1.mp4"}])
    assert "1 video: 12 frames" in client.post(quote_path, form).text
    assert Task.objects.count() == 0
    assert "is not a number from 0" in client.post(booking_path, form | {"param_threshold": "high"}).text

    client.post(booking_path, form)
    assert Task.objects.get().program.command[-2] == "--threshold=0.5"
