"""Random days in the life of a site, with the guarantees checked after every step."""

import random
import time
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from reservations.models import Claim, Event, Host, HourOfDemand, Reservation, Task
from reservations.services.base import liveness
from reservations.services.base.clock import floored
from reservations.services.lent_time import availability
from reservations.services.periodic import sweep
from scheduler import Rules
from tests.reservations.cast import Booked, body, later, plan


class Day:
    def __init__(self, world, seed):
        self.world, self.rng = world, random.Random(seed)
        self.machines = [
            world.machine("a", models=["A100"] * 2, cpus=4, memory_mib=8000),
            world.machine("b", models=["A100", "T4"], cpus=3, memory_mib=8000),
        ]
        world.owner.ok("PATCH", self.machines[0].path, {"gpu_shares": True})
        self.tasks, self.promises, self.starts = {}, {}, Counter()
        self.down_until, self.unlucky = {}, set()

    # What people do

    def book(self):
        rng = self.rng
        when = rng.choice(
            [{}, {}, {"start_at": later(rng.randint(0, 400))}, {"not_before": later(rng.randint(0, 300))}]
        )
        length = {"time_seconds": rng.choice([None, rng.randint(5, 120)]), "grace_seconds": rng.choice([0, 10])}
        size = {"gpus": rng.choice([1, 1, 2]), "cpus": rng.randint(1, 3), "memory_mib": rng.randint(1000, 6000)}
        size |= {"gpu_share_mib": rng.choice([None, None, 9000, 14000])} if size["gpus"] == 1 else {}
        length["resumable"] = "start_at" not in when and rng.random() < 0.3
        response = self.world.borrower.call("POST", "tasks/", body(**when, **length, **size))
        assert response.status_code in (201, 409)
        if response.status_code == 201:
            self.tasks[response.json()["id"]] = rng.randint(1, 150)  # how long it really needs

    def stand_by(self):
        rng = self.rng
        fields = {
            "time_seconds": rng.choice([None, 120]),
            "grace_seconds": rng.choice([0, 10]),
            "cpus": rng.randint(1, 2),
        }
        task = self.world.borrower.book(standby=True, resumable=rng.random() < 0.7, memory_mib=2000, **fields)
        self.tasks[task.id] = rng.randint(30, 150)

    def trust_the_forecast(self):
        HourOfDemand.objects.update_or_create(at=floored(timezone.now(), 3600), defaults={"envelope": [0, 0, 0]})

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

    def pull_the_plug(self):
        machine = self.rng.choice(self.machines)
        self.down_until[machine] = time.time() + self.rng.choice([5, 100])
        for attempt in machine.attempts.values():
            attempt |= {"ended_at": time.time(), "lost": True}

    def _on_some_task(self, action, fields):
        if self.tasks:
            path = f"tasks/{self.rng.choice(list(self.tasks))}/{action}"
            assert self.world.borrower.call("POST", path, fields).status_code in (200, 409)

    # What punctual hosts do

    def wait(self, seconds):
        for part in [10] * int(seconds // 10) + [seconds % 10]:
            self.world.jump(part)
            liveness.beat(liveness.WEB)

    def work(self):
        """Do all that is due, and return when something next will be."""
        liveness.beat(liveness.WEB)
        up = [machine for machine in self.machines if self.down_until.get(machine, 0) <= time.time()]
        while True:
            exposed = Reservation.objects.filter(host__in=[machine.id for machine in self.down_until])
            self.unlucky.update(exposed.values_list("task", flat=True))
            sweep.sweep()
            plan()
            moments = [self._attend(machine, item) for machine in up for item in machine.beat().assignments]
            if min(moments, default=None) != time.time():
                break
        for machine in set(up) & set(self.down_until):
            del self.down_until[machine]
            machine.attempts = {pk: sent for pk, sent in machine.attempts.items() if "lost" not in sent}
        return min([*moments, time.time() + 20])

    def _attend(self, machine, assignment):
        task, grant = Booked(self.world.borrower, assignment.task_id), assignment.grant
        if grant is None:
            if assignment.start > time.time():
                return assignment.start
            if (current := machine.assignment(task)) and current.start <= time.time():
                if machine.ask_for_grant(current).status_code != 200 and self._is_standby_near(machine):
                    return time.time() + 1
                self.starts[machine.start(task)] += 1
            return time.time()
        started_at, seen = machine.attempts[task.id]["started_at"], Task.objects.get(pk=task.id)
        if "lost" in machine.attempts[task.id]:
            machine.finish(task)
            return time.time()
        done_at = started_at + max(1, self.tasks[task.id] - seen.saved_seconds)
        stop_at = min(started_at + grant.run_seconds, grant.stop_by)
        if min(done_at, stop_at) > time.time():
            return min(done_at, stop_at)
        machine.send_files(task, {"checkpoint": b"1"})
        machine.finish(task, 0, stopped=done_at > stop_at)
        return time.time()

    def _is_standby_near(self, machine):
        return Reservation.objects.filter(host=machine.id, is_standby=True, stage__in=Reservation.OCCUPYING).exists()

    # What must hold

    def check(self):
        holding = list(Reservation.objects.filter(stage__in=Reservation.OCCUPYING).select_related("task", "host"))
        self._owner_comes_first(holding)
        guaranteed = [row for row in holding if not row.is_standby]
        assert Claim.objects.count() == sum(len(row.gpu_uuids) for row in guaranteed)
        self._nothing_is_booked_twice(guaranteed)
        self._nothing_is_booked_twice([row for row in holding if row.stage == "granted"], running=True)
        self._promises_hold([row for row in guaranteed if row.task_id not in self.unlucky])
        self._no_prediction_ends_a_task()
        assert set(Task.objects.values_list("pk", flat=True)) == set(self.tasks)
        assert max(self.starts.values(), default=1) == 1

    def _owner_comes_first(self, holding):
        now = timezone.now()
        stretches = {host.pk: availability.stretches(host, now, now + timedelta(days=1)) for host in Host.objects.all()}
        for row in holding:
            since = max(now, row.starts_at)
            if row.kill_by > now and row.stop_reason != "reclaimed":
                for uuid in row.gpu_uuids:
                    covering = [s for s in stretches[row.host_id] if s.start <= since and row.kill_by <= s.end]
                    assert any(uuid in stretch.gpu_uuids for stretch in covering)

    def _nothing_is_booked_twice(self, holding, running=False):
        for row in holding:
            beside = [other for other in holding if other.host_id == row.host_id]
            active = [other for other in beside if running or other.starts_at <= row.starts_at < other.ends_at]
            assert sum(other.cpus for other in active) <= row.host.cpus
            assert sum(other.memory_mib for other in active) <= row.host.memory_mib
            for uuid in row.gpu_uuids:
                assert sum(other.gpu_share_mib or 24564 for other in active if uuid in other.gpu_uuids) <= 24564

    def _no_prediction_ends_a_task(self):
        """One about to be stopped before its own limit has the end of lent time or another task right behind."""
        sweep.sweep()
        now, holding = timezone.now(), Reservation.objects.filter(stage__in=Reservation.OCCUPYING)
        for row in holding.filter(stage="granted", stop_reason="", host__online=True, is_standby=False):
            is_at_its_limit = row.task.saved_seconds + row.run_seconds >= (row.task.timing.limit_seconds or 10**6)
            if now < row.reserved_until < now + timedelta(seconds=25) and not is_at_its_limit:
                soon = row.ends_at + timedelta(seconds=1)
                lent_on = [s for s in availability.stretches(row.host, now, soon) if (s.start, s.end) == (now, soon)]
                is_lent = set(row.gpu_uuids) <= {uuid for stretch in lent_on for uuid in stretch.gpu_uuids}
                assert not is_lent or holding.filter(host=row.host, starts_at__lt=soon, ends_at__gt=row.ends_at)

    def _promises_hold(self, holding):
        for row in holding:
            task = row.task
            lost_capacity = Event.objects.filter(task=task, kind__in=["window_withdrawn", "reclaimed"]).count()
            first = self.promises.setdefault(
                (task.pk, row.attempt or task.attempt + 1, lost_capacity), task.promised_start
            )
            assert (row.started_at or row.starts_at) <= task.promised_start <= first
            assert lost_capacity or not task.events.filter(kind="promise_broken").exists()
            if row.started_at and not row.stop_reason and not task.timing.start_at:
                assert row.reserved_until >= row.started_at + timedelta(seconds=task.prediction.reserved_seconds)


@pytest.mark.parametrize(("seed", "with_standby"), [(0, False), (1, False), (2, True), (3, True)])
def test_the_guarantees_hold_whatever_people_do(world, settings, seed, with_standby):
    settings.RULES = Rules(default_run_seconds=60)
    settings.HOST_LOST_SECONDS = 60
    day = Day(world, seed)
    for _ in range(45):
        day.rng.choice(
            [*[day.book] * 6, day.cancel, day.extend, day.extend, day.black_out, day.reclaim, day.pull_the_plug]
            + [*[day.stand_by] * 3, day.trust_the_forecast] * with_standby
        )()
        next_moment = day.work()
        day.check()
        day.wait(min(next_moment - time.time(), day.rng.randint(0, 20)))
        day.work()
    for _ in range(500):
        if all(task.final for task in Task.objects.all()):
            break
        day.wait(day.work() - time.time())
    assert {task.final for task in Task.objects.all()} == {True}
    assert Task.objects.filter(state="completed").exists()
    for task in Task.objects.filter(state="completed"):
        assert task.reservation.used_seconds == max(1, day.tasks[task.pk] - task.saved_seconds)
