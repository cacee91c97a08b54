"""Random days on hosts that pause tasks, and whose lent time is broken again and again."""

import time
from collections import Counter

import pytest

from reservations.models import Pause, Task
from scheduler import Rules
from tests.reservations.cast import GPU_MEMORY_MIB, BookedTask, plan
from tests.reservations.test_guarantees import MAX_STEPS_TO_FINISH, Day

STEPS = 16
PAUSED_MIB = 10_000
ROOM_MIB = 2 * GPU_MEMORY_MIB
STRETCH_SECONDS = 110
BREAK_SECONDS = 30
BREAK_COUNT = 8


class PausingDay(Day):
    def __init__(self, world, seed):
        super().__init__(world, seed)
        self.pause_count = 0
        for machine in self.machines:
            machine.report |= {"memory_mib": 8000 + ROOM_MIB, "pausing": {"room_mib": ROOM_MIB, "seconds": 2}}
            machine.beat()
            for number in range(1, BREAK_COUNT + 1):
                end = number * (STRETCH_SECONDS + BREAK_SECONDS)
                machine.lend(end - BREAK_SECONDS, end, kind="blackout")

    def book_long(self):
        task = self.world.borrower.book(time_seconds=None, grace_seconds=0, memory_mib=2000)
        self.needed_seconds[task.id] = self.rng.randint(100, 300)

    def _work_one_round(self, machines_up):
        for machine in machines_up:
            self._end_unwanted_pauses(machine)
        return super()._work_one_round(machines_up)

    def _end_unwanted_pauses(self, machine):
        for task_id, attempt in list(machine.attempts.items()):
            is_unwanted = "lost" in attempt or attempt["token"] not in machine.beat().paused_tokens
            if "paused_mib" in attempt and is_unwanted:
                del machine.attempts[task_id]

    def _start_if_due(self, machine, assignment):
        paused = machine.attempts.get(assignment.task_id)
        if paused and paused["token"] == assignment.token:
            assert assignment.gpu_uuids == paused["gpu_uuids"]
            self.starts_by_token.pop(assignment.token, None)
        due_at = super()._start_if_due(machine, assignment)
        attempt = machine.attempts.get(assignment.task_id)
        if attempt and attempt is not paused:
            attempt["attempt"] = assignment.attempt
        return due_at

    def _finish_if_due(self, machine, assignment):
        if not self._is_pause_due(machine, assignment):
            return super()._finish_if_due(machine, assignment)
        task = BookedTask(self.world.borrower, assignment.task_id)
        machine.end(task, exit_code=None, stopped=True, paused_mib=PAUSED_MIB)
        machine.post(f"attempts/{assignment.token}/finish", {"report": machine.attempts[task.id]})
        plan()
        self.pause_count += 1
        return time.time()

    def _is_pause_due(self, machine, assignment):
        grant = assignment.grant
        attempt = machine.attempts[assignment.task_id]
        stop_at = min(attempt["started_at"] + grant.run_seconds, grant.stop_by)
        seconds_left = self.needed_seconds[assignment.task_id] - Task.objects.get(pk=assignment.task_id).saved_seconds
        is_stopped = stop_at <= time.time() and stop_at < attempt["started_at"] + seconds_left
        has_time = grant.pause_seconds and grant.kill_by - grant.grace_seconds > stop_at
        taken_mib = sum(other.get("paused_mib", 0) for other in machine.attempts.values())
        has_room = taken_mib + PAUSED_MIB + grant.pause_mib_of_later_tasks <= ROOM_MIB
        return is_stopped and has_time and has_room and not grant.is_last and "lost" not in attempt

    def check_guarantees(self):
        super().check_guarantees()
        paused_ids = set(Pause.objects.values_list("task", flat=True))
        assert set(Task.objects.exclude(pause=None).values_list("pk", flat=True)) == paused_ids
        assert set(Task.objects.filter(reason="paused").values_list("pk", flat=True)) <= paused_ids

    def _check_promise_holds(self, reservation):
        # A task that goes on from its files after all, or starts again, gets a new promise.
        if not reservation.task.events.filter(kind__in=["pause_lost", "piece_over"]).exists():
            super()._check_promise_holds(reservation)


@pytest.mark.parametrize("seed", range(2))
def test_the_guarantees_hold_and_no_pause_is_left_behind(world, settings, seed):
    settings.RULES = Rules(default_run_seconds=60)
    settings.HOST_LOST_SECONDS = 60
    day = PausingDay(world, seed)
    weights = {day.book: 2, day.book_long: 3, day.cancel: 1, day.extend: 1, day.reclaim: 1, day.cut_power: 1}
    actions = list(Counter(weights).elements())

    for _ in range(STEPS):
        day.rng.choice(actions)()
        next_due_at = day.work()
        day.check_guarantees()
        day.wait(min(next_due_at - time.time(), day.rng.randint(0, 30)))
        day.work()

    for _ in range(MAX_STEPS_TO_FINISH):
        if all(task.final for task in Task.objects.all()):
            break
        day.wait(day.work() - time.time())
        day.work()
        day.check_guarantees()

    day.work()
    assert day.pause_count > 0
    assert {task.final for task in Task.objects.all()} == {True}
    assert not Pause.objects.exists()
