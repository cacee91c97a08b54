"""Removing a host that is offline loses none of the results that are waiting on it."""

import pytest
from django.utils import timezone

from gputide.core.units import HOUR
from tests.reservations.cast import HEARTBEAT_SECONDS


@pytest.fixture
def ended_task(world, lab, bo, settings):
    """A task that has ended on a host which went offline before it had sent the task's files."""
    task = bo.book()
    lab.start(task)
    lab.end(task)
    lab.connected = False
    world.wait(settings.HOST_OFFLINE_SECONDS + 2 * HEARTBEAT_SECONDS)
    assert lab.get()["status"] == "offline"
    return task


def test_the_owner_is_warned_first(lab, owner, ended_task):
    assert owner.ok("GET", f"{lab.path}awaited/") == {"awaited": [ended_task.id]}
    assert "still has the results of 1 task" in owner.browser().get(f"/hosts/{lab.id}/remove/").text


def test_the_results_still_come_in_and_then_the_agent_is_shut_out(lab, owner, ended_task):
    owner.ok("DELETE", lab.path)
    lab.beat()
    lab.send_files(ended_task, {"result": b"42"})
    lab.finish(ended_task)
    assert ended_task["state"] == "completed"
    assert ended_task.files == {"result": b"42"}
    assert lab.post("heartbeat", {}).status_code == 401


def test_a_removed_host_that_delivers_gets_no_new_task(lab, owner, bo, ended_task):
    owner.ok("DELETE", lab.path)
    lab.beat()
    assert not bo.quote()["fits"]


def test_a_task_that_ended_unseen_and_cannot_start_again_is_awaited_for_a_day(world, lab, owner, bo, settings):
    task = bo.book(requeue=False)
    lab.start(task)
    lab.connected = False
    world.wait(settings.HOST_OFFLINE_SECONDS + 2 * HEARTBEAT_SECONDS)
    ended_at = timezone.now().timestamp()
    world.wait(HEARTBEAT_SECONDS)
    owner.ok("DELETE", lab.path)
    world.jump(23 * HOUR)
    world.wait(settings.HOST_LOST_SECONDS + HEARTBEAT_SECONDS)

    lab.send_files(task, {"result": b"42"})
    lab.finish(task, ended_at=ended_at)
    assert task["state"] == "completed"
    assert task.files == {"result": b"42"}
