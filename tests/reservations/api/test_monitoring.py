"""The health check, the metrics and the JSON log."""

import json
import logging
import re

import yaml
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from reservations.config.logs import JsonLines
from reservations.services.periodic import sweep
from tests.reservations.cast import plan


def health(client, query=""):
    reply = client.get(f"/healthz{query}")
    return reply.status_code, reply.json()["status"]


def test_health_notices_a_silent_worker_and_a_planner_that_does_not_keep_up(world, lab, bo, admin, client):
    def sweep_for_two_minutes_without_planning():
        for _ in range(13):
            world.jump(10)
            sweep.sweep()

    world.wait(1)
    assert health(client) == (200, "ok")

    world.jump(31)
    assert health(client) == (503, "no_worker")
    assert health(client, "?web") == (200, "no_worker")

    sweep_for_two_minutes_without_planning()
    assert health(client) == (200, "ok")

    bo.submit()
    sweep_for_two_minutes_without_planning()
    assert health(client) == (503, "planner_stalled")
    assert "its passes do not end" in admin.browser().get("/health/").text

    plan()
    assert health(client) == (200, "ok")


def test_metrics_are_what_prometheus_and_the_shipped_alerts_read(world, lab, bo, client, request):
    lab.start(bo.book(time_seconds=9 * 3600))
    bo.book(time_seconds=9 * 3600)
    world.wait(20)

    values = {}  # by the metric's name and its labels
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for sample in family.samples:
            key = (sample.name.removeprefix("gputide_"), *sample.labels.values())
            values[key] = sample.value
    assert values["tasks", "running"] == 1
    assert values["tasks", "pending"] == 1
    assert values[("gpus_in_use",)] == 1
    assert values[("longest_pending_seconds",)] == 20
    assert values[("healthy",)] == 1
    assert values[("hosts_offline",)] == 0

    alerts = yaml.safe_load((request.config.rootpath / "deploy/alerts.yml").read_text())
    (group,) = alerts["groups"]
    for rule in group["rules"]:
        for name in re.findall(r"gputide_(\w+)", rule["expr"]):
            assert (name,) in values


def test_events_and_failures_are_logged_as_json_with_no_key(lab, bo, caplog, monkeypatch, committed):
    caplog.set_level(logging.INFO, "reservations")
    with committed():
        task = bo.book()
    monkeypatch.setattr("reservations.services.people.calendar_feeds.find", lambda key: 1 / 0)
    # The key is written in two parts, because the logged traceback may quote this line.
    response = Client(raise_request_exception=False).get("/calendars/the-" + "key.ics")
    assert response.status_code == 500

    lines = [json.loads(JsonLines().format(record)) for record in caplog.records]
    assert [line["event"] for line in lines if line.get("task") == task.id] == ["submitted", "booked"]

    (failure,) = (line for line in lines if line["level"] == "ERROR")
    assert failure["message"] == "GET /calendars/<key>.ics has failed."
    assert "ZeroDivision" in failure["traceback"]
    assert "the-key" not in str(lines)
