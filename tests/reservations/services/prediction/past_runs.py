import csv
import io
import random

from django.core.files.uploadedfile import SimpleUploadedFile

from gputide.core.history.csv_format import history_lines
from gputide.core.history.runs import Job, Run
from reservations.services.prediction import training


def send(person, text):
    return person.http.post("/api/v1/history/imports/", {"file": SimpleUploadedFile("runs.csv", text.encode())})


def learn(admin, runs):
    send(admin, "".join(history_lines(runs)))
    return training.train()


def made_up(count, *, seed=0, seconds_each=0.5, **fields):
    rng = random.Random(seed)
    works = [rng.uniform(500, 1500) for _ in range(count)]
    job = {"user": "bo", "workload": "detect", "gpu_model": "RTX 4090", "gpus": 1, "cpus": 1} | fields
    return [Run(Job(**job, work_units=work), work * seconds_each * rng.lognormvariate(0, 0.05)) for work in works]


def predicted(person, **fields):
    return person.quote(time_seconds=None, **fields)["prediction"]


def run_for(world, machine, seconds, **fields):
    task = world.borrower.book(time_seconds=None, host=machine.id, **fields)
    machine.start(task)
    world.jump(seconds)
    machine.finish(task)


def export(person):
    return b"".join(person.call("GET", "history.csv").streaming_content).decode()


def exported_rows(person):
    return list(csv.DictReader(io.StringIO(export(person))))
