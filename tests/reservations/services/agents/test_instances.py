"""Only one agent serves a host, even if its state folder has been copied."""

import pytest

from gputide.core.protocol import INSTANCE_HEADER
from tests.reservations.cast import HEARTBEAT_SECONDS


def report_as(machine, instance):
    report = machine.report | {"gpus": machine.gpus, "hostname": instance}
    headers = {INSTANCE_HEADER: instance}
    return machine.http.post("/agent/v1/heartbeat", report, content_type="application/json", headers=headers)


@pytest.fixture
def served_lab(lab):
    assert report_as(lab, "first").status_code == 200
    lab.connected = False
    return lab


def test_a_copy_is_refused_and_the_owner_is_told_once(world, served_lab, owner):
    for _ in range(3):
        refusal = report_as(served_lab, "copy")
        world.jump(1)
        assert report_as(served_lab, "first").status_code == 200
    assert refusal.status_code == 503
    assert refusal.json()["code"] == "duplicate_agent"
    (notice,) = owner.listed("notices/", "body")
    assert "A second agent, on copy" in notice


def test_a_host_that_has_rebooted_is_let_in_and_is_not_called_a_copy(world, served_lab, owner, settings):
    assert report_as(served_lab, "rebooted").json()["code"] == "host_still_served"
    world.wait(settings.HOST_OFFLINE_SECONDS + 2 * HEARTBEAT_SECONDS)
    assert report_as(served_lab, "rebooted").status_code == 200
    assert "A second agent" not in str(owner.listed("notices/", "body"))
