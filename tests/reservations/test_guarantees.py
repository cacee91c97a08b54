"""Random days in the life of a site, with the guarantees checked after every step."""

import random
import time
from collections import Counter
from datetime import timedelta
from itertools import combinations

import pytest
from django.utils import timezone

from reservations.models import Claim, Event, Host, Reservation, Task
from reservations.services import lent, pulses, sweep
from tests.reservations.cast import Booked, body, later, plan


class Day:
    def __init__(self, world, seed):
        self.world, self.rng = world, random.Random(seed)
        self.machines = [
            world.machine("a", models=["A100"] * 2, cpus=4, memory_mib=8000),
            world.machine("b", models=["A100", "T4"], cpus=3, memory_mib=8000),
        ]
        self.tasks, self.grants, self.promises, self.starts = {}, {}, {}, Counter()

    # What people do

    def book(self):
        rng = self.rng
        when = rng.choice(
            [{}, {}, {"start_at": later(rng.randint(0, 400))}, {"not_before": later(rng.randint(0, 300))}]
        )
        length = {"time_seconds": rng.choice([None, rng.randint(5, 120)]), "grace_seconds": rng.choice([0, 10])}
        size = {"gpus": rng.choice([1, 1, 2]), "cpus": rng.randint(1, 3), "memory_mib": rng.randint(1000, 6000)}
        response = self.world.borrower.call("POST", "tasks/", body(**when, **length, **size))
        assert response.status_code in (201, 409)
        if response.status_code == 201:
            self.tasks[response.json()["id"]] = rng.randint(1, 150)  # how long it really needs

    def cancel(self):
        self._on_some_task("cancel/", None)

    def extend(self):
        self._on_some_task("extend/", {"seconds": self.rng.randint(1, 100)})

    def black_out(self):
        machine, start = self.rng.choice(self.machines), self.rng.randint(0, 200)
        machine.lend(start, start + 60, kind="blackout", gpu_uuids=[self.rng.choice(machine.gpus)["uuid"]])

    def reclaim(self):
        fields = {"mode": self.rng.choice(["notice", "now"]), "notice_seconds": 0, "until": later(50), "gpu_count": 1}
        self.world.owner.ok("POST", f"{self.rng.choice(self.machines).path}reclaim/", fields)

    def _on_some_task(self, action, fields):
        if self.tasks:
            path = f"tasks/{self.rng.choice(list(self.tasks))}/{action}"
            assert self.world.borrower.call("POST", path, fields).status_code in (200, 409)

    # What punctual hosts do

    def work(self):
        """Do all that is due, and return when something next will be."""
        pulses.beat(pulses.WEB)
        sweep.sweep()
        plan()
        while True:
            moments = [self._attend(machine, item) for machine in self.machines for item in machine.beat().assignments]
            if min(moments, default=None) != time.time():
                return min([*moments, time.time() + 20])

    def _attend(self, machine, assignment):
        task, grant = Booked(self.world.borrower, assignment.task_id), assignment.grant
        if grant is None:
            if assignment.start > time.time():
                return assignment.start
            if (current := machine.assignment(task)) and current.start <= time.time():
                self.starts[machine.start(task)] += 1
            return time.time()
        started_at = machine.attempts[task.id]["started_at"]
        done_at, stop_at = started_at + self.tasks[task.id], min(started_at + grant.run_seconds, grant.stop_by)
        if min(done_at, stop_at) > time.time():
            return min(done_at, stop_at)
        machine.finish(task, 0, stopped=done_at > stop_at)
        return time.time()

    # What must hold

    def check(self):
        holding = list(Reservation.objects.filter(stage__in=Reservation.HOLDING).select_related("task", "host"))
        self._owner_comes_first(holding)
        self._nothing_is_booked_twice(holding)
        self._promises_hold(holding)
        assert set(Task.objects.values_list("pk", flat=True)) == set(self.tasks)
        assert max(self.starts.values(), default=1) == 1

    def _owner_comes_first(self, holding):
        now = timezone.now()
        stretches = {host.pk: lent.stretches(host, now, now + timedelta(days=1)) for host in Host.objects.all()}
        for row in holding:
            since = max(now, row.starts_at)
            if row.kill_by > now and row.stop_reason != "reclaimed":
                for uuid in row.gpu_uuids:
                    covering = [s for s in stretches[row.host_id] if s.start <= since and row.kill_by <= s.end]
                    assert any(uuid in stretch.gpu_uuids for stretch in covering)

    def _nothing_is_booked_twice(self, holding):
        assert Claim.objects.count() == sum(len(row.gpu_uuids) for row in holding)
        for row in holding:
            active = [r for r in holding if r.host_id == row.host_id and r.starts_at <= row.starts_at < r.ends_at]
            assert sum(other.cpus for other in active) <= row.host.cpus
            assert sum(other.memory_mib for other in active) <= row.host.memory_mib
            assert all(set(a.gpu_uuids).isdisjoint(b.gpu_uuids) for a, b in combinations(active, 2))

    def _promises_hold(self, holding):
        for row in holding:
            task = row.task
            lost_capacity = Event.objects.filter(task=task, kind__in=["window_withdrawn", "reclaimed"]).count()
            first = self.promises.setdefault(
                (task.pk, row.attempt or task.attempt + 1, lost_capacity), task.promised_start
            )
            assert (row.started_at or row.starts_at) <= task.promised_start <= first
            assert lost_capacity or not task.events.filter(kind="promise_broken").exists()
            if row.started_at and not row.stop_reason and not task.start_at:
                assert row.reserved_until >= row.started_at + timedelta(seconds=task.prediction.reserved_seconds)


@pytest.mark.parametrize("seed", range(3))
def test_the_guarantees_hold_whatever_people_do(world, settings, seed):
    settings.DEFAULT_RUN_SECONDS = 60
    day = Day(world, seed)
    for _ in range(45):
        day.rng.choice([*[day.book] * 5, day.cancel, day.extend, day.extend, day.black_out, day.reclaim])()
        next_moment = day.work()
        day.check()
        world.jump(min(next_moment - time.time(), day.rng.randint(0, 20)))
        day.work()
    for _ in range(500):
        if all(task.final for task in Task.objects.all()):
            break
        world.jump(day.work() - time.time())
    assert {task.final for task in Task.objects.all()} == {True}
    assert Task.objects.filter(state="completed").exists()
    for task in Task.objects.filter(state="completed"):
        assert task.reservation.used_seconds == day.tasks[task.pk]
