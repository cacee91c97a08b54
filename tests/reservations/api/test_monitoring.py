import json
import logging
import re

import yaml
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from reservations.config.logs import JsonLines
from reservations.services.periodic import sweep
from tests.reservations.cast import body, plan


def health(client, query=""):
    reply = client.get(f"/healthz{query}")
    return reply.status_code, reply.json()["status"]


def test_health_notices_a_silent_worker_and_a_planner_that_does_not_keep_up(world, lab, bo, admin, client):
    world.wait(1)
    assert health(client) == (200, "ok")
    world.jump(31)
    assert (health(client), health(client, "?web")) == ((503, "no_worker"), (200, "no_worker"))
    for is_due in (False, True):
        if is_due:
            bo.ok("POST", "tasks/", body())
        for _ in range(13):
            world.jump(10)
            sweep.sweep()
        assert health(client) == ((503, "planner_stalled") if is_due else (200, "ok"))
    assert "its passes do not end" in admin.browser().get("/health/").text
    plan()
    assert health(client) == (200, "ok")


def test_metrics_are_what_prometheus_and_the_shipped_alerts_read(world, lab, bo, client, request):
    lab.start(bo.book(time_seconds=9 * 3600))
    bo.book(time_seconds=9 * 3600)
    world.wait(20)
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(s.name.removeprefix("gputide_"), *s.labels.values()): s.value for f in families for s in f.samples}
    wanted = {("tasks", "running"): 1, ("tasks", "pending"): 1, ("gpus_in_use",): 1, ("longest_pending_seconds",): 20}
    assert values.items() >= (wanted | {("healthy",): 1, ("hosts_offline",): 0}).items()
    (group,) = yaml.safe_load((request.config.rootpath / "deploy/alerts.yml").read_text())["groups"]
    assert {(name,) for rule in group["rules"] for name in re.findall(r"gputide_(\w+)", rule["expr"])} < values.keys()


def test_events_and_failures_are_logged_as_json_with_no_key(
    lab, bo, caplog, monkeypatch, django_capture_on_commit_callbacks
):
    caplog.set_level(logging.INFO, "reservations")
    with django_capture_on_commit_callbacks(execute=True):
        task = bo.book()
    monkeypatch.setattr("reservations.services.people.calendar_feeds.find", lambda key: 1 / 0)
    assert Client(raise_request_exception=False).get("/calendars/the-" + "key.ics").status_code == 500
    lines = [json.loads(JsonLines().format(record)) for record in caplog.records]
    assert [line["event"] for line in lines if line.get("task") == task.id] == ["submitted", "booked"]
    (failure,) = (line for line in lines if line["level"] == "ERROR")
    assert (failure["message"], "ZeroDivision" in failure["traceback"]) == (
        "GET /calendars/<key>.ics has failed.",
        True,
    )
    assert "the-key" not in str(lines)
