"""A user's long queue stays out of the planner's way, and still moves on."""

import pytest
from django.utils import timezone

from reservations.models import Task
from reservations.services.planning import due_tasks, parking, passes
from tests.reservations.cast import BookedTask, plan, task_body

QUEUE_LENGTH = 60


@pytest.fixture
def queue(world, lab, bo, admin):
    """The tasks of a borrower who may have one booked at a time, oldest first."""
    admin.ok("PATCH", "quotas/users/bo/", {"gpus": 1})
    task_ids = []
    for _ in range(QUEUE_LENGTH // 20):
        world.jump(1)
        created = bo.ok("POST", "tasks/bulk/", {"tasks": [task_body()] * 20})
        task_ids += [task["id"] for task in created["results"]]
    plan()
    return [BookedTask(bo, task_id) for task_id in task_ids]


def booked_task(bo):
    (task_id,) = bo.listed("tasks/?state=scheduled", "id")
    return BookedTask(bo, task_id)


def test_every_waiting_task_is_told_why(queue):
    waiting = Task.objects.filter(state="pending")
    assert waiting.count() == QUEUE_LENGTH - 1
    assert set(waiting.values_list("reason", flat=True)) == {"quota_gpus"}


def test_time_that_comes_free_wakes_only_the_front_of_the_queue(queue, outsider, monkeypatch):
    other = outsider.book()
    outsider.ok("POST", f"{other.path}cancel/")
    loaded_counts = []
    load_pending = due_tasks.load_pending

    def load_and_count(now):
        tasks, are_more_due = load_pending(now)
        loaded_counts.append(len(tasks))
        return tasks, are_more_due

    monkeypatch.setattr(due_tasks, "load_pending", load_and_count)
    passes.plan()
    assert loaded_counts == [parking.MAX_UNPARKED]


def test_the_queue_moves_on_at_once_past_its_first_front(queue, bo):
    for _ in range(parking.MAX_UNPARKED + 2):
        bo.ok("POST", f"{booked_task(bo).path}cancel/")
        plan()
    assert booked_task(bo)["state"] == "scheduled"


def test_a_larger_quota_books_all_of_it(queue, admin):
    admin.ok("DELETE", "quotas/users/bo/")
    plan()
    assert not Task.objects.filter(reason="quota_gpus").exists()


def test_parked_tasks_come_up_by_themselves(world, queue):
    world.jump(120)
    assert due_tasks.due(timezone.now()).count() == QUEUE_LENGTH - 1
