"""Helpers that give a site a history, and read what it predicts from it."""

import csv
import io
import random

from django.core.files.uploadedfile import SimpleUploadedFile

from gputide.core.history.csv_format import history_lines
from gputide.core.history.runs import Job, Run
from reservations.services.prediction import training


def import_history(person, text):
    return person.http.post("/api/v1/history/imports/", {"file": SimpleUploadedFile("runs.csv", text.encode())})


def train_on(admin, runs):
    """Import the runs, train on the whole history, and return the new model."""
    import_history(admin, "".join(history_lines(runs)))
    return training.train()


def synthetic_runs(count, *, seed=0, seconds_each=0.5, **fields):
    """Return runs of about 1,000 work units. A unit takes `seconds_each`, give or take 5%."""
    rng = random.Random(seed)
    sizes = [rng.uniform(500, 1500) for _ in range(count)]
    job_fields = {"user": "bo", "workload": "detect", "gpu_model": "RTX 4090", "gpus": 1, "cpus": 1} | fields
    runs = []
    for work_units in sizes:
        seconds = work_units * seconds_each * rng.lognormvariate(0, 0.05)
        runs.append(Run(Job(**job_fields, work_units=work_units), seconds))
    return runs


def quote_prediction(person, **fields):
    return person.quote(time_seconds=None, **fields)["prediction"]


def run_for(world, machine, seconds, **fields):
    task = world.borrower.book(time_seconds=None, host=machine.id, **fields)
    machine.start(task)
    world.jump(seconds)
    machine.finish(task)


def export_history(person):
    return b"".join(person.call("GET", "history.csv").streaming_content).decode()


def exported_rows(person):
    return list(csv.DictReader(io.StringIO(export_history(person))))
