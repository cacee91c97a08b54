"""A state machine that mixes what people do with lost messages and restores, and checks the seven guarantees."""

import random
import time
from collections import Counter
from dataclasses import dataclass

import msgspec
import pytest
from django.db import transaction

from gputide.core import protocol
from reservations.models import Reclaim, Reservation, Task
from reservations.services.agents import unchanged_reports
from reservations.services.base import liveness
from reservations.services.periodic import sweep
from scheduler import Rules
from tests.reservations.cast import later, plan

STEPS = 40
MAX_STEPS_TO_FINISH = 100
STEP_SECONDS = 10


@dataclass
class Process:
    task_id: str
    grant: protocol.Grant
    started_at: float
    done_at: float
    ended_at: float | None = None

    def report(self, token):
        report = {"token": token, "gpu_uuids": self.grant.gpu_uuids, "started_at": self.started_at}
        if self.ended_at:
            report |= {"ended_at": self.ended_at, "exit_code": 0, "stopped": self.ended_at < self.done_at}
        return report


class LossyAgent:
    """Follows the real agent's rules, over a link that loses some requests and some replies."""

    def __init__(self, machine, rng):
        self.machine = machine
        self.rng = rng
        self.loss_rate = 0.2
        self.processes = {}  # by token
        self.obeyed_version = 0
        self.starts_by_token = Counter()

    def work(self):
        """Do all that is due, and return whether the server's orders have arrived."""
        self._end_due_processes()
        orders = self._report()
        if orders:
            self._obey(orders)
        return orders is not None

    def running(self):
        return {token: process for token, process in self.processes.items() if process.ended_at is None}

    def _call(self, path, message):
        if self.rng.random() < self.loss_rate:
            return None
        response = self.machine.post(path, message)
        assert response.status_code in (200, 409), response.content
        return None if self.rng.random() < self.loss_rate else response

    def _end_due_processes(self):
        for process in self.running().values():
            ends_at = min(process.done_at, process.started_at + process.grant.run_seconds, process.grant.stop_by)
            if ends_at <= time.time():
                process.ended_at = max(ends_at, process.started_at)

    def _report(self):
        attempts = [process.report(token) for token, process in self.processes.items()]
        report = {"gpus": self.machine.gpus, "attempts": attempts, "obeyed_version": self.obeyed_version}
        response = self._call("heartbeat", self.machine.report | report)
        return response and msgspec.json.decode(response.content, type=protocol.Orders)

    def _obey(self, orders):
        assignments = {assignment.token: assignment for assignment in orders.assignments}
        self.processes = {token: process for token, process in self.processes.items() if token in assignments}
        for token, process in self.processes.items():
            grant = assignments[token].grant
            if grant and grant.number >= process.grant.number:
                process.grant = grant
        self.obeyed_version = orders.version
        self._end_due_processes()

        for token, assignment in assignments.items():
            process = self.processes.get(token)
            if process is None:
                self._start_if_due(assignment)
            elif process.ended_at:
                self._call(f"attempts/{token}/finish", {"report": process.report(token)})

    def _start_if_due(self, assignment):
        now = time.time()
        token = assignment.token
        has_forgotten_it = token in self.starts_by_token
        if assignment.grant and (has_forgotten_it or assignment.grant.start_by < now):
            self._call(f"attempts/{token}/finish", {"report": {"token": token, "ended_at": now, "lost": True}})
            return
        busy_uuids = {uuid for process in self.running().values() for uuid in process.grant.gpu_uuids}
        if assignment.start > now or busy_uuids.intersection(assignment.gpu_uuids):
            return
        response = self._call(f"attempts/{token}/grant", {"gpu_uuids": assignment.gpu_uuids})
        if response and response.status_code == 200:
            grant = msgspec.json.decode(response.content, type=protocol.Grant)
            self.processes[token] = Process(assignment.task_id, grant, now, done_at=now + self.rng.randint(5, 80))
            self.starts_by_token[token] += 1


class Site:
    """A host that one borrower keeps busy, and an idle host that another borrower asks for."""

    def __init__(self, world, other_borrower, seed):
        self.world = world
        self.other_borrower = other_borrower
        self.rng = random.Random(seed)
        self.agent = LossyAgent(world.machine("busy", models=["A100"] * 2), self.rng)
        self.idle_machine = world.machine("idle")
        self.accepted_ids = []
        self.restore_count = 0
        self.back_up()

    def book(self):
        fields = {"time_seconds": self.rng.choice([None, 30, 200]), "grace_seconds": 0, "host": self.agent.machine.id}
        self.accepted_ids.append(self.world.borrower.submit(**fields).id)

    def cancel(self):
        self._post_to_some_task("cancel/", None)

    def extend(self):
        self._post_to_some_task("extend/", {"seconds": 30})

    def reclaim(self):
        self.world.owner.ok("POST", f"{self.agent.machine.path}reclaim/", {"mode": "now", "until": later(35)})

    def back_up(self):
        self.savepoint = transaction.savepoint()
        self.ids_in_backup = list(self.accepted_ids)

    def restore(self):
        """Return the database to the backup, and forget what a server that has been restarted would not know."""
        transaction.savepoint_rollback(self.savepoint)
        unchanged_reports._answers_by_host_id.clear()
        self.accepted_ids = list(self.ids_in_backup)
        self.restore_count += 1

    def _post_to_some_task(self, action, fields):
        if self.accepted_ids:
            task_id = self.rng.choice(self.accepted_ids[-4:])
            assert self.world.borrower.call("POST", f"tasks/{task_id}/{action}", fields).status_code in (200, 409)

    def pass_time(self):
        """Let the service and the agent work, check the guarantees, and move the clock on."""
        liveness.renew_pulse(liveness.WEB)
        self.idle_machine.beat()
        sweep.sweep()
        plan()
        has_heard_orders = self.agent.work()
        if has_heard_orders:
            self._check_that_the_owner_comes_first()
        self._check_that_nothing_is_booked_twice()
        self._check_that_promises_hold_or_are_called_broken()
        self._check_that_no_prediction_ends_a_task()
        self._check_that_nothing_is_lost()
        self._check_that_figures_are_honest()
        self._check_that_another_user_is_not_held_up()
        self.world.jump(STEP_SECONDS)

    def _check_that_the_owner_comes_first(self):
        if Reclaim.objects.in_force().exists():
            assert not self.agent.running()
        for token, process in self.agent.running().items():
            assert process.grant.kill_by <= Reservation.objects.get(token=token).kill_by.timestamp()

    def _check_that_nothing_is_booked_twice(self):
        ends_by_gpu = {}
        for reservation in Reservation.objects.filter(stage__in=Reservation.OCCUPYING).order_by("starts_at"):
            for uuid in reservation.gpu_uuids:
                assert ends_by_gpu.get(uuid, reservation.starts_at) <= reservation.starts_at
                ends_by_gpu[uuid] = reservation.ends_at
        # A restore can make the server forget an attempt that has been delivered already.
        assert max(self.agent.starts_by_token.values(), default=0) <= 1 + self.restore_count

    def _check_that_promises_hold_or_are_called_broken(self):
        for task in Task.objects.filter(state__in=["scheduled", "running"]).select_related("reservation"):
            start = task.reservation.started_at or task.reservation.starts_at
            assert start <= task.promised_start or task.events.filter(kind="promise_broken").exists()

    def _check_that_no_prediction_ends_a_task(self):
        assert not Task.objects.filter(state="timeout", timing__time_seconds=None).exists()

    def _check_that_nothing_is_lost(self):
        assert set(Task.objects.values_list("pk", flat=True)) == set(self.accepted_ids)
        assert not Task.objects.filter(state="failed").exists()

    def _check_that_figures_are_honest(self):
        started_tokens = Reservation.objects.exclude(started_at=None).values_list("token", flat=True)
        assert set(started_tokens) <= self.agent.starts_by_token.keys()
        assert not Reservation.objects.filter(ended_at=None).exclude(exit_code=None).exists()

    def _check_that_another_user_is_not_held_up(self):
        quote = self.other_borrower.quote(host=self.idle_machine.id)
        assert quote["planned_start"] == later(0).replace("+00:00", "Z")


@pytest.mark.parametrize("seed", [0, 1])
def test_the_guarantees_hold_through_lost_messages_and_restores(world, outsider, settings, seed):
    settings.RULES = Rules(default_run_seconds=40)
    site = Site(world, outsider, seed)
    weights = {site.book: 4, site.cancel: 1, site.extend: 3, site.reclaim: 1, site.back_up: 2, site.restore: 2}
    for action in site.rng.choices(list(weights), list(weights.values()), k=STEPS):
        action()
        site.pass_time()

    site.agent.loss_rate = 0
    for _ in range(MAX_STEPS_TO_FINISH):
        if not Task.objects.filter(closed_at=None).exists():
            break
        site.pass_time()
    assert not Task.objects.filter(closed_at=None).exists()
    assert site.restore_count > 0
    assert site.agent.starts_by_token
