"""Random days in the life of a site, with the guarantees checked after every step."""

import random
import time
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from reservations.models import Claim, Event, Host, HourOfDemand, Reservation, Task
from reservations.services.base import liveness
from reservations.services.base.clock import round_down
from reservations.services.lent_time import availability
from reservations.services.periodic import sweep
from scheduler import Rules
from tests.reservations.cast import GPU_MEMORY_MIB, BookedTask, later, plan, task_body

STEPS = 45
MAX_STEPS_TO_FINISH = 500


class Day:
    """Two punctual hosts, and people who do things to them at random."""

    def __init__(self, world, seed):
        self.world = world
        self.rng = random.Random(seed)
        self.machines = [
            world.machine("a", models=["A100"] * 2, cpus=4, memory_mib=8000),
            world.machine("b", models=["A100", "T4"], cpus=3, memory_mib=8000),
        ]
        world.owner.ok("PATCH", self.machines[0].path, {"gpu_shares": True})
        self.needed_seconds = {}  # how long each task really takes, by task id
        self.first_promises = {}
        self.starts_by_token = Counter()
        self.down_until = {}  # by machine
        self.tasks_hit_by_outage = set()

    # What people do

    def book(self):
        rng = self.rng
        exact = {"start_at": later(rng.randint(0, 400))}
        delayed = {"not_before": later(rng.randint(0, 300))}
        fields = rng.choice([{}, {}, exact, delayed])
        fields["time_seconds"] = rng.choice([None, rng.randint(5, 120)])
        fields["grace_seconds"] = rng.choice([0, 10])
        fields["gpus"] = rng.choice([1, 1, 2])
        fields["cpus"] = rng.randint(1, 3)
        fields["memory_mib"] = rng.randint(1000, 6000)
        if fields["gpus"] == 1:
            fields["gpu_share_mib"] = rng.choice([None, None, 9000, 14000])
        fields["resumable"] = "start_at" not in fields and rng.random() < 0.3

        response = self.world.borrower.call("POST", "tasks/", task_body(**fields))
        assert response.status_code in (201, 409)
        if response.status_code == 201:
            self.needed_seconds[response.json()["id"]] = rng.randint(1, 150)

    def book_standby(self):
        rng = self.rng
        task = self.world.borrower.book(
            standby=True,
            time_seconds=rng.choice([None, 120]),
            grace_seconds=rng.choice([0, 10]),
            cpus=rng.randint(1, 2),
            resumable=rng.random() < 0.7,
            memory_mib=2000,
        )
        self.needed_seconds[task.id] = rng.randint(30, 150)

    def forecast_no_demand(self):
        HourOfDemand.objects.update_or_create(at=round_down(timezone.now(), 3600), defaults={"envelope": [0, 0, 0]})

    def cancel(self):
        self._post_to_some_task("cancel/", None)

    def extend(self):
        self._post_to_some_task("extend/", {"seconds": self.rng.randint(1, 100)})

    def black_out(self):
        machine = self.rng.choice(self.machines)
        start = self.rng.randint(0, 200)
        gpu = self.rng.choice(machine.gpus)
        machine.lend(start, start + 60, kind="blackout", gpu_uuids=[gpu["uuid"]])

    def reclaim(self):
        fields = {"mode": self.rng.choice(["notice", "now"]), "notice_seconds": 0, "until": later(50), "gpu_count": 1}
        machine = self.rng.choice(self.machines)
        self.world.owner.ok("POST", f"{machine.path}reclaim/", fields)

    def cut_power(self):
        machine = self.rng.choice(self.machines)
        self.down_until[machine] = time.time() + self.rng.choice([5, 100])
        for attempt in machine.attempts.values():
            attempt |= {"ended_at": time.time(), "lost": True}

    def _post_to_some_task(self, action, fields):
        if self.needed_seconds:
            task_id = self.rng.choice(list(self.needed_seconds))
            response = self.world.borrower.call("POST", f"tasks/{task_id}/{action}", fields)
            assert response.status_code in (200, 409)

    # What the hosts and the service do

    def wait(self, seconds):
        """Let time pass with the web server up, in steps that are too short to count as its outage."""
        whole_steps, last_step_seconds = divmod(seconds, 10)
        for step_seconds in [10] * int(whole_steps) + [last_step_seconds]:
            self.world.jump(step_seconds)
            liveness.renew_pulse(liveness.WEB)

    def work(self):
        """Do everything that is due, and return the time at which something is due next."""
        liveness.renew_pulse(liveness.WEB)
        now = time.time()
        machines_up = [machine for machine in self.machines if self.down_until.get(machine, 0) <= now]
        due_times = self._work_one_round(machines_up)
        while min(due_times, default=None) == now:
            due_times = self._work_one_round(machines_up)

        for machine in set(machines_up) & set(self.down_until):
            del self.down_until[machine]
            machine.attempts = {
                task_id: attempt for task_id, attempt in machine.attempts.items() if "lost" not in attempt
            }
        return min([*due_times, now + 20])

    def _work_one_round(self, machines_up):
        """Sweep, plan and let each host follow its orders. Return when each assignment needs its host next."""
        on_hosts_that_are_down = Reservation.objects.filter(host__in=[machine.id for machine in self.down_until])
        self.tasks_hit_by_outage.update(on_hosts_that_are_down.values_list("task", flat=True))
        sweep.sweep()
        plan()

        due_times = []
        for machine in machines_up:
            for assignment in machine.beat().assignments:
                if assignment.grant is None:
                    due_times.append(self._start_if_due(machine, assignment))
                else:
                    due_times.append(self._finish_if_due(machine, assignment))
        return due_times

    def _start_if_due(self, machine, assignment):
        """Start the task if its time has come, and return when to look at it again."""
        now = time.time()
        if assignment.start > now:
            return assignment.start
        task = BookedTask(self.world.borrower, assignment.task_id)
        current = machine.assignment(task)
        if current and current.start <= now:
            response = machine.ask_for_grant(current)
            if response.status_code != 200 and self._has_standby_task(machine):
                return now + 1
            token = machine.start(task)
            self.starts_by_token[token] += 1
        return now

    def _finish_if_due(self, machine, assignment):
        """Finish the task if it is lost, done or out of time, and return when to look at it again."""
        now = time.time()
        task = BookedTask(self.world.borrower, assignment.task_id)
        attempt = machine.attempts[task.id]
        if "lost" in attempt:
            machine.finish(task)
            return now

        saved_seconds = Task.objects.values_list("saved_seconds", flat=True).get(pk=task.id)
        done_at = attempt["started_at"] + max(1, self.needed_seconds[task.id] - saved_seconds)
        stop_at = min(attempt["started_at"] + assignment.grant.run_seconds, assignment.grant.stop_by)
        ends_at = min(done_at, stop_at)
        if ends_at > now:
            return ends_at
        machine.send_files(task, {"checkpoint": b"1"})
        machine.finish(task, 0, stopped=done_at > stop_at)
        return now

    def _has_standby_task(self, machine):
        return Reservation.objects.filter(host=machine.id, is_standby=True, stage__in=Reservation.OCCUPYING).exists()

    # What must always be true

    def check_guarantees(self):
        reservations = list(Reservation.objects.filter(stage__in=Reservation.OCCUPYING).select_related("task", "host"))
        guaranteed = [reservation for reservation in reservations if not reservation.is_standby]
        granted = [reservation for reservation in reservations if reservation.stage == "granted"]

        self._check_only_lent_time_is_used(reservations)
        assert Claim.objects.count() == sum(len(reservation.gpu_uuids) for reservation in guaranteed)
        self._check_nothing_is_booked_twice(guaranteed)
        self._check_nothing_is_booked_twice(granted, are_all_running=True)
        for reservation in guaranteed:
            if reservation.task_id not in self.tasks_hit_by_outage:
                self._check_promise_holds(reservation)
        self._check_no_prediction_ends_a_task()
        assert set(Task.objects.values_list("pk", flat=True)) == set(self.needed_seconds)
        assert max(self.starts_by_token.values(), default=1) == 1

    def _check_only_lent_time_is_used(self, reservations):
        now = timezone.now()
        stretches = {host.pk: availability.stretches(host, now, now + timedelta(days=1)) for host in Host.objects.all()}
        for reservation in reservations:
            if reservation.kill_by <= now or reservation.stop_reason == "reclaimed":
                continue
            start = max(now, reservation.starts_at)
            lent_gpus = set()
            for stretch in stretches[reservation.host_id]:
                if stretch.start <= start and reservation.kill_by <= stretch.end:
                    lent_gpus.update(stretch.gpu_uuids)
            assert set(reservation.gpu_uuids) <= lent_gpus

    def _check_nothing_is_booked_twice(self, reservations, *, are_all_running=False):
        for reservation in reservations:
            together = [other for other in reservations if other.host_id == reservation.host_id]
            if not are_all_running:
                together = [other for other in together if other.starts_at <= reservation.starts_at < other.ends_at]
            assert sum(other.cpus for other in together) <= reservation.host.cpus
            assert sum(other.memory_mib for other in together) <= reservation.host.memory_mib
            for uuid in reservation.gpu_uuids:
                on_gpu = [other for other in together if uuid in other.gpu_uuids]
                assert sum(other.gpu_share_mib or GPU_MEMORY_MIB for other in on_gpu) <= GPU_MEMORY_MIB

    def _check_no_prediction_ends_a_task(self):
        """A task may be stopped before its own limit only for the end of lent time, or for another task."""
        sweep.sweep()
        now = timezone.now()
        reservations = Reservation.objects.filter(stage__in=Reservation.OCCUPYING)
        for reservation in reservations.filter(stage="granted", stop_reason="", host__online=True, is_standby=False):
            if not now < reservation.reserved_until < now + timedelta(seconds=25):
                continue
            limit_seconds = reservation.task.timing.limit_seconds
            if limit_seconds and reservation.task.saved_seconds + reservation.run_seconds >= limit_seconds:
                continue

            just_after = reservation.ends_at + timedelta(seconds=1)
            lent_gpus = set()
            for stretch in availability.stretches(reservation.host, now, just_after):
                if stretch.start == now and stretch.end == just_after:
                    lent_gpus.update(stretch.gpu_uuids)
            if set(reservation.gpu_uuids) <= lent_gpus:
                on_host = reservations.filter(host=reservation.host)
                assert on_host.filter(starts_at__lt=just_after, ends_at__gt=reservation.ends_at).exists()

    def _check_promise_holds(self, reservation):
        task = reservation.task
        # A task gets a new promise for each attempt, and each time that it loses its place to the owner.
        attempt = reservation.attempt or task.attempt + 1
        lost_places = Event.objects.filter(task=task, kind__in=["window_withdrawn", "reclaimed"]).count()
        first_promise = self.first_promises.setdefault((task.pk, attempt, lost_places), task.promised_start)

        start = reservation.started_at or reservation.starts_at
        assert start <= task.promised_start
        assert task.promised_start <= first_promise
        if not lost_places:
            assert not task.events.filter(kind="promise_broken").exists()
        if reservation.started_at and not reservation.stop_reason and not task.timing.start_at:
            reserved = timedelta(seconds=task.prediction.reserved_seconds)
            assert reservation.reserved_until >= reservation.started_at + reserved


@pytest.mark.parametrize(("seed", "with_standby"), [(0, False), (1, False), (2, True), (3, True)])
def test_the_guarantees_hold_whatever_people_do(world, settings, seed, with_standby):
    settings.RULES = Rules(default_run_seconds=60)
    settings.HOST_LOST_SECONDS = 60
    day = Day(world, seed)
    weights = {day.book: 6, day.cancel: 1, day.extend: 2, day.black_out: 1, day.reclaim: 1, day.cut_power: 1}
    if with_standby:
        weights |= {day.book_standby: 3, day.forecast_no_demand: 1}
    actions = list(Counter(weights).elements())

    for _ in range(STEPS):
        action = day.rng.choice(actions)
        action()
        next_due_at = day.work()
        day.check_guarantees()
        day.wait(min(next_due_at - time.time(), day.rng.randint(0, 20)))
        day.work()

    for _ in range(MAX_STEPS_TO_FINISH):
        if all(task.final for task in Task.objects.all()):
            break
        next_due_at = day.work()
        day.wait(next_due_at - time.time())

    assert {task.final for task in Task.objects.all()} == {True}

    completed = Task.objects.filter(state="completed")
    assert completed.exists()

    for task in completed:
        assert task.reservation.used_seconds == max(1, day.needed_seconds[task.pk] - task.saved_seconds)
