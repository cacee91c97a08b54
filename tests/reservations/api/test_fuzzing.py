"""Schemathesis on every operation of the API's own schema, with things that exist among its values."""

import os

import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

KINDS = {"tasks": "task", "hosts": "host", "uploads": "upload", "windows": "window", "datasets": "dataset"}
KINDS |= {"destinations": "destination", "invitations": "invitation"}
EXAMPLES = int(os.environ.get("EXAMPLES", 6))


@pytest.fixture
def application(scene):
    """As Django's test client does, it keeps the connection that the test's transaction is in."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def test_no_request_fails_the_server(bo, scene, application, caplog):
    statuses = []
    bo.user.is_superuser = True
    bo.user.save()
    for result in schemathesis.openapi.from_wsgi("/api/v1/schema/?format=json", application).get_all_operations():
        statuses += fuzz(result.ok(), scene, {"Authorization": bo.http.defaults["HTTP_AUTHORIZATION"]})
    failures = [status for status in statuses if isinstance(status, str)]
    assert failures == [], caplog.text
    assert sum(status < 300 for status in statuses) > len(statuses) / 5


def fuzz(operation, scene, headers):
    statuses, kind = [], KINDS.get(operation.path.split("/")[3])
    real = {"id": scene.ids.get(kind), "name": "vision", "username": "bo", "path": "result"}
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.integers(0, 3))
    def ask(case, is_real):
        if is_real:
            case.path_parameters = {name: real.get(name) or value for name, value in case.path_parameters.items()}
        if is_real and isinstance(case.body, dict):
            case.body |= {name: scene.ids[name] for name in case.body.keys() & {"host", "upload"}}
            case.body |= {"timezone": "UTC"} if "timezone" in case.body else {}
        with transaction.atomic():
            status = case.call(headers=headers).status_code
            transaction.set_rollback(True)
        statuses.append(status if status < 500 else case.as_curl_command())

    ask()
    return statuses
