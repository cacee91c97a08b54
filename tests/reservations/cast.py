"""People and hosts that use the service through its routes. Only the clock and the GPUs are fake."""

import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import msgspec
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.utils import timezone

from gputide.core import changes, protocol
from reservations.services.base import liveness
from reservations.services.people import accounts, tokens
from reservations.services.periodic import before_planning, sweep
from reservations.services.planning import passes

MAX_PLANNING_ROUNDS = 3


def later(seconds):
    return (timezone.now() + timedelta(seconds=seconds)).isoformat()


def seconds_until(instant):
    return (datetime.fromisoformat(instant) - timezone.now()).total_seconds()


def plan():
    """Do what a worker does when it is woken, until there is nothing left to do."""
    statements = []

    def record(execute, sql, *arguments):
        statements.append(sql)
        return execute(sql, *arguments)

    # Each round may make work for the next. A round that only reads changes nothing, so another would do the same.
    for _ in range(MAX_PLANNING_ROUNDS):
        statements.clear()
        with connection.execute_wrapper(record):
            before_planning.advance()
            while passes.is_due():
                passes.plan()
        if all(sql.startswith("SELECT") for sql in statements):
            break


def at_once(calls):
    """In parallel, each with a connection of its own."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        try:
            return call()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


class Person:
    def __init__(self, name, **roles):
        self.user = accounts.add_user(name, password="correct horse", email=f"{name.strip('@')}@example.org", **roles)
        self.http = Client(headers={"Authorization": f"Bearer {tokens.make(self.user, 'tests')[1]}"})

    def call(self, method, path, body=None, **options):
        data = "" if body is None else json.dumps(body)
        return self.http.generic(method, f"/api/v1/{path}", data, content_type="application/json", **options)

    def ok(self, method, path, body=None):
        response = self.call(method, path, body)
        assert response.status_code < 300, response.content
        return response.json() if response.content else None

    def refused(self, method, path, body=None):
        response = self.call(method, path, body)
        assert response["Content-Type"] == "application/problem+json", response.content
        return response.status_code, response.json()["code"]

    def why(self, method, path, body=None):
        return self.call(method, path, body).json()["detail"]

    def listed(self, path, field):
        return [row[field] for row in self.ok("GET", path)["results"]]

    def browser(self):
        client = Client()
        client.force_login(self.user)
        return client

    def team(self, name, *members, owners=()):
        self.ok("POST", "teams/", {"name": name})
        for person in (*members, *owners):
            self.ok("PUT", f"teams/{name}/members/{person.user}/", {"is_owner": person in owners})

    @property
    def notices(self):
        return self.listed("notices/", "kind")[::-1]

    def upload(self, content):
        return self.http.post("/api/v1/uploads/", {"file": SimpleUploadedFile("file", content)}).json()["id"]

    def quote(self, **fields):
        return self.ok("POST", "quotes/", body(**fields))

    def book(self, **fields):
        task_id = self.ok("POST", "tasks/", body(**fields))["id"]
        plan()
        return Booked(self, task_id)


def body(**fields):
    return {"command": ["python", "train.py"], "time_seconds": 600} | fields


class Booked:
    """A task as its borrower sees it now."""

    def __init__(self, person, task_id):
        self.person, self.id, self.path = person, task_id, f"tasks/{task_id}/"

    def get(self):
        return self.person.ok("GET", self.path)

    def __getitem__(self, name):
        return self.get()[name]

    @property
    def status(self):
        task = self.get()
        return task["state"], task["reason"]

    @property
    def events(self):
        return [event["kind"] for event in self.person.ok("GET", f"{self.path}events/")["results"]][::-1]

    @property
    def parts(self):
        return [Booked(self.person, part) for part in self.person.listed(f"tasks/?parent={self.id}", "id")]

    @property
    def files(self):
        paths = self.person.listed(f"{self.path}outputs/", "path")
        return {path: self.person.call("GET", f"{self.path}outputs/{path}").getvalue() for path in paths}

    def log(self, offset=0):
        return self.person.call("GET", f"{self.path}log/?offset={offset}")


class Machine:
    """Speaks the agent's protocol, and does only what a test tells it to."""

    def __init__(self, owner, name, models=("RTX 4090",), **report):
        created = owner.ok("POST", "hosts/", {"name": name})
        self.owner, self.id, self.path = owner, created["id"], f"hosts/{created['id']}/"
        secret = secrets.token_hex(20)
        self.http = Client(headers={"Authorization": f"Bearer {secret}"})
        self.gpus = [
            {"uuid": f"GPU-{name}-{index}", "index": index, "model": model, "memory_mib": 24564, "in_use": False}
            for index, model in enumerate(models)
        ]
        self.report = {"agent_version": "0", "cpus": 16, "memory_mib": 65536, "isolation": "bubblewrap"} | report
        self.attempts, self.orders, self.connected = {}, None, True
        assert self.post("join", {"join_token": created["join_token"], "secret": secret}).status_code == 200
        self.beat()

    def post(self, path, message):
        return self.http.post(f"/agent/v1/{path}", message, content_type="application/json")

    def put(self, path, data):
        return self.http.put(f"/agent/v1/{path}", data)

    def get(self):
        return self.owner.ok("GET", self.path)

    def lend(self, start=-60, end=36000, **fields):
        window = {"host": self.id, "timezone": "UTC", "start": later(start), "end": later(end)} | fields
        created = self.owner.ok("POST", "windows/", window)
        plan()
        return created

    def beat(self):
        obeyed = {"obeyed_version": self.orders.version if self.orders else 0}
        response = self.post(
            "heartbeat", self.report | obeyed | {"gpus": self.gpus, "attempts": [*self.attempts.values()]}
        )
        assert response.status_code == 200, response.content
        self.orders = msgspec.json.decode(response.content, type=protocol.Orders)
        plan()
        return self.orders

    def assignment(self, task):
        return next((item for item in self.beat().assignments if item.task_id == task.id), None)

    def ask_for_grant(self, assignment):
        return self.post(f"attempts/{assignment.token}/grant", {"gpu_uuids": assignment.gpu_uuids})

    def start(self, task):
        """Return the attempt's token."""
        assignment = self.assignment(task)
        response = self.ask_for_grant(assignment)
        assert response.status_code == 200, response.content
        started = {
            "token": assignment.token,
            "gpu_uuids": assignment.gpu_uuids,
            "started_at": timezone.now().timestamp(),
        }
        self.attempts[task.id] = started
        self.beat()
        return assignment.token

    def send_files(self, task, files, deleted=()):
        written = [
            changes.Entry(changes.header(name, len(data), False, 7), len(data), [data].copy)
            for name, data in files.items()
        ]
        tar = b"".join(changes.tar([*map(changes.deletion, deleted), *written]))
        assert self.put(f"attempts/{self.attempts[task.id]['token']}/outputs", tar).status_code == 200

    def run(self, task, files=None, exit_code=0):
        self.start(task)
        self.send_files(task, files or {})
        self.finish(task, exit_code)

    def end(self, task, exit_code=0, **report):
        self.attempts[task.id] |= {"ended_at": timezone.now().timestamp(), "exit_code": exit_code} | report
        self.beat()

    def finish(self, task, exit_code=0, **report):
        if "ended_at" not in self.attempts[task.id]:
            self.end(task, exit_code, **report)
        attempt = self.attempts.pop(task.id)
        response = self.post(f"attempts/{attempt['token']}/finish", {"report": attempt})
        plan()
        return response


class World:
    def __init__(self, traveller):
        self._traveller = traveller
        self.owner, self.borrower = Person("olga", owner=True), Person("bo")
        self.machines = []

    def machine(self, name="lab", *, lend=True, **options):
        self.machines.append(machine := Machine(self.owner, name, **options))
        if lend:
            machine.lend()
        return machine

    def jump(self, seconds):
        """Time passes with the whole service down."""
        self._traveller.shift(seconds)

    def wait(self, seconds):
        """Time passes with the service up, and every connected host reporting."""
        liveness.beat(liveness.WEB)
        while seconds > 0:
            self.jump(min(seconds, 10))
            seconds -= 10
            liveness.beat(liveness.WEB)
            for machine in self.machines:
                if machine.connected:
                    machine.beat()
            sweep.sweep()
            plan()
