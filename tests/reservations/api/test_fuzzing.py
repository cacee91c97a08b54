"""Fuzz every operation in the API's schema with Schemathesis, mixing the ids of real objects into its values."""

import os

import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

# The key in `Scene.ids` for each collection of the API.
ID_NAMES = {
    "tasks": "task",
    "hosts": "host",
    "uploads": "upload",
    "windows": "window",
    "datasets": "dataset",
    "destinations": "destination",
    "invitations": "invitation",
}
EXAMPLES = int(os.environ.get("EXAMPLES", 6))


@pytest.fixture
def application(scene):
    """The WSGI application. Like Django's test client, it keeps the connection of the test's transaction open."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def test_no_request_fails_the_server(bo, scene, application, caplog):
    bo.user.is_superuser = True
    bo.user.save()
    headers = {"Authorization": bo.http.defaults["HTTP_AUTHORIZATION"]}
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/?format=json", application)
    outcomes = []
    for operation in schema.get_all_operations():
        outcomes += fuzz(operation.ok(), scene, headers)

    failures = [case.as_curl_command() for case, status in outcomes if status >= 500]
    assert failures == [], caplog.text

    successes = [case for case, status in outcomes if status < 300]
    assert len(successes) > len(outcomes) / 5


def fuzz(operation, scene, headers):
    """Send generated requests to one operation, and return each with its status. Every change is rolled back."""
    collection = operation.path.split("/")[3]
    real_id = scene.ids.get(ID_NAMES.get(collection))
    real_parameters = {"id": real_id, "name": "vision", "username": "bo", "path": "result"}
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])
    outcomes = []

    def use_real_values(case):
        case.path_parameters = {
            name: real_parameters.get(name) or value for name, value in case.path_parameters.items()
        }
        if isinstance(case.body, dict):
            real_fields = {"host": scene.ids["host"], "upload": scene.ids["upload"], "timezone": "UTC"}
            case.body |= {name: value for name, value in real_fields.items() if name in case.body}

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.integers(0, 3))
    def send(case, die_roll):
        if die_roll > 0:  # Most requests name things that exist, so that they get past the first look-up.
            use_real_values(case)
        with transaction.atomic():
            response = case.call(headers=headers)
            transaction.set_rollback(True)
        outcomes.append((case, response.status_code))

    send()
    return outcomes
