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

from gputide.core import manifests, protocol
from gputide.core.manifests import Entry
from reservations.services.base import liveness
from reservations.services.people import accounts, tokens
from reservations.services.periodic import before_planning, sweep
from reservations.services.planning import passes
from reservations.services.tasks import arrays
from tests.support.manifests import by_hash, file_entries, pages_of, send_contents

MAX_PLANNING_ROUNDS = 3
HEARTBEAT_SECONDS = 10
GPU_MEMORY_MIB = 24564


def later(seconds):
    """Return the instant that many seconds from now, in the form that the API takes."""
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
            arrays.finish_ended()
            while passes.is_due():
                passes.plan()
        if all(sql.startswith("SELECT") for sql in statements):
            break


def run_in_parallel(calls):
    """Make the calls at the same moment, each in a thread with its own database connection, and return the results."""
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
    """A user with an API token. Paths are relative to /api/v1/."""

    def __init__(self, name, **roles):
        email = f"{name.strip('@')}@example.org"
        self.user = accounts.add_user(name, password="correct horse", email=email, **roles)
        _, token = tokens.make(self.user, "tests")
        self.http = Client(headers={"Authorization": f"Bearer {token}"})
        self.sent_contents = []

    def call(self, method, path, payload=None, **options):
        """Make a request, and return the response whatever its status."""
        data = "" if payload is None else json.dumps(payload)
        return self.http.generic(method, f"/api/v1/{path}", data, content_type="application/json", **options)

    def ok(self, method, path, payload=None):
        """Make a request that must succeed, and return its JSON."""
        response = self.call(method, path, payload)
        assert response.status_code < 300, response.content
        return response.json() if response.content else None

    def refused(self, method, path, payload=None):
        """Make a request that must be refused, and return the status and the problem's code."""
        response = self.call(method, path, payload)
        assert response["Content-Type"] == "application/problem+json", response.content
        return response.status_code, response.json()["code"]

    def refusal_detail(self, method, path, payload=None):
        """Make a request that must be refused, and return the sentence that explains the refusal."""
        return self.call(method, path, payload).json()["detail"]

    def listed(self, path, field):
        """Return one field of each item on the first page of a list."""
        return [item[field] for item in self.ok("GET", path)["results"]]

    def browser(self):
        """Return a client that is signed in to the web pages as this user."""
        client = Client()
        client.force_login(self.user)
        return client

    def create_team(self, name, *members, owners=()):
        self.ok("POST", "teams/", {"name": name})
        for person in (*members, *owners):
            self.ok("PUT", f"teams/{name}/members/{person.user}/", {"is_owner": person in owners})

    @property
    def notices(self):
        """The kinds of the user's notices, oldest first."""
        return self.listed("notices/", "kind")[::-1]

    def upload(self, content):
        """Upload a file, and return the upload's id."""
        response = self.http.post("/api/v1/uploads/", {"file": SimpleUploadedFile("file", content)})
        return response.json()["id"]

    def send_folder(self, files, others=()):
        """Send a folder as the client does, and return the upload's id. `others` has any further entries."""
        page_by_hash = pages_of([*file_entries(files), *others])
        content_by_hash = page_by_hash | by_hash(files.values())
        while True:
            offer = self.ok("POST", "folders/", {"pages": list(page_by_hash)})
            missing = [content_by_hash[sha256] for sha256 in offer["missing"]]
            if not missing:
                return offer["id"]
            send_contents(self.http, "/api/v1/contents/", missing)
            self.sent_contents += missing

    def quote(self, **fields):
        return self.ok("POST", "quotes/", task_body(**fields))

    def submit(self, **fields):
        """Submit a task, which stays pending until the planner runs."""
        created = self.ok("POST", "tasks/", task_body(**fields))
        return BookedTask(self, created["id"])

    def book(self, **fields):
        """Submit a task, and run the planner."""
        task = self.submit(**fields)
        plan()
        return task


def task_body(**fields):
    """Return the body of a request for a ten-minute task, with `fields` in place of the defaults."""
    return {"command": ["python", "train.py"], "time_seconds": 600} | fields


class BookedTask:
    """A task as its borrower sees it. Every read, such as `task["state"]`, asks the API again."""

    def __init__(self, person, task_id):
        self.person = person
        self.id = task_id
        self.path = f"tasks/{task_id}/"

    def get(self):
        return self.person.ok("GET", self.path)

    def __getitem__(self, name):
        return self.get()[name]

    @property
    def status(self):
        """The task's state and the reason for it."""
        task = self.get()
        return task["state"], task["reason"]

    @property
    def events(self):
        """The kinds of the task's events, oldest first."""
        return self.person.listed(f"{self.path}events/", "kind")[::-1]

    @property
    def parts(self):
        """The tasks of an array, in the order of their indices."""
        part_ids = self.person.listed(f"tasks/?parent={self.id}", "id")
        return [BookedTask(self.person, part_id) for part_id in part_ids]

    @property
    def files(self):
        """The content of each output, by its path."""
        paths = self.person.listed(f"{self.path}outputs/", "path")
        return {path: self.person.call("GET", f"{self.path}outputs/{path}").getvalue() for path in paths}

    def log(self, offset=0):
        return self.person.call("GET", f"{self.path}log/?offset={offset}")


class Machine:
    """A host that speaks the agent's protocol, and does only what a test tells it to.

    Each heartbeat sends `report`, `gpus` and `attempts`, so a test changes those to change what the host says.
    """

    def __init__(self, owner, name, models=("RTX 4090",), **report):
        created = owner.ok("POST", "hosts/", {"name": name})
        self.owner = owner
        self.id = created["id"]
        self.path = f"hosts/{self.id}/"
        self.gpus = [
            {
                "uuid": f"GPU-{name}-{index}",
                "index": index,
                "model": model,
                "memory_mib": GPU_MEMORY_MIB,
                "in_use": False,
            }
            for index, model in enumerate(models)
        ]
        self.report = {"agent_version": "0", "cpus": 16, "memory_mib": 65536, "isolation": "bubblewrap"}
        self.report |= {"takes_manifests": True} | report
        self.sent_contents = []
        self.attempts = {}  # by task id
        self.orders = None
        self.connected = True

        secret = secrets.token_hex(20)
        self.http = Client(headers={"Authorization": f"Bearer {secret}"})
        response = self.post("join", {"join_token": created["join_token"], "secret": secret})
        assert response.status_code == 200
        self.beat()

    def post(self, path, message):
        return self.http.post(f"/agent/v1/{path}", message, content_type="application/json")

    def put(self, path, data):
        return self.http.put(f"/agent/v1/{path}", data)

    def get(self):
        """Return the host as its owner sees it."""
        return self.owner.ok("GET", self.path)

    def lend(self, start=-60, end=36000, **fields):
        """Publish a window, whose start and end are in seconds from now, and run the planner."""
        window = {"host": self.id, "timezone": "UTC", "start": later(start), "end": later(end)} | fields
        created = self.owner.ok("POST", "windows/", window)
        plan()
        return created

    def beat(self):
        """Send a heartbeat, run the planner, and return the orders that answered the heartbeat."""
        report = self.report | {
            "obeyed_version": self.orders.version if self.orders else 0,
            "gpus": self.gpus,
            "attempts": list(self.attempts.values()),
        }
        response = self.post("heartbeat", report)
        assert response.status_code == 200, response.content
        self.orders = msgspec.json.decode(response.content, type=protocol.Orders)
        plan()
        return self.orders

    def assignment(self, task):
        """Send a heartbeat, and return the host's assignment for the task, or None if it has none."""
        for assignment in self.beat().assignments:
            if assignment.task_id == task.id:
                return assignment
        return None

    def ask_for_grant(self, assignment):
        return self.post(f"attempts/{assignment.token}/grant", {"gpu_uuids": assignment.gpu_uuids})

    def start(self, task):
        """Get a grant for the task, report that it has started, and return the attempt's token."""
        assignment = self.assignment(task)
        response = self.ask_for_grant(assignment)
        assert response.status_code == 200, response.content
        self.attempts[task.id] = {
            "token": assignment.token,
            "gpu_uuids": assignment.gpu_uuids,
            "started_at": timezone.now().timestamp(),
        }
        self.beat()
        return assignment.token

    def send_files(self, task, files, deleted=(), *, others=(), if_short="keep"):
        """Send the files that a running task has written, and the names of those that it has deleted.

        `others` has any further entries. Return the server's notes.
        """
        entries = [Entry(name, "deleted") for name in deleted]
        entries += file_entries(files, mode=0o644, modified_at=7)
        response = self.exchange(task, f"results?if_short={if_short}", [*entries, *others], files.values())
        assert response.status_code == 200, response.content
        return response.json()["notes"]

    def exchange(self, task, route, entries, contents):
        """Offer a manifest and send what is missing, until the server takes or refuses it. Return its last reply."""
        attempt_route = f"attempts/{self.attempts[task.id]['token']}/"
        content_by_hash = by_hash(contents)
        while True:
            response = self.put(attempt_route + route, manifests.encode(entries))
            missing = [content_by_hash[sha256] for sha256 in response.json().get("missing", [])]
            if not missing:
                return response
            send_contents(self.http, f"/agent/v1/{attempt_route}contents/", missing)
            self.sent_contents += missing

    def run(self, task, files=None, exit_code=0):
        """Run a task from start to finish, in no time."""
        self.start(task)
        self.send_files(task, files or {})
        self.finish(task, exit_code)

    def end(self, task, exit_code=0, **report):
        """Report that the task's process has ended. Its log and files may still follow."""
        self.attempts[task.id] |= {"ended_at": timezone.now().timestamp(), "exit_code": exit_code} | report
        self.beat()

    def finish(self, task, exit_code=0, **report):
        """End the task if it still runs, and report that nothing more will follow."""
        if "ended_at" not in self.attempts[task.id]:
            self.end(task, exit_code, **report)
        attempt = self.attempts.pop(task.id)
        response = self.post(f"attempts/{attempt['token']}/finish", {"report": attempt})
        plan()
        return response


class World:
    """A site with an owner, a borrower, their hosts and a clock that moves only when it is told to.

    Rows that are made without moving the clock have the same `created_at`, and PostgreSQL returns such ties in any
    order. A test that depends on which of two rows came first must call `jump` between them.
    """

    def __init__(self, clock):
        self._clock = clock
        self.owner = Person("olga", owner=True)
        self.borrower = Person("bo")
        self.machines = []

    def machine(self, name="lab", *, lend=True, **options):
        """Add a host of the owner's. Unless `lend` is false, it is lent for the next ten hours."""
        machine = Machine(self.owner, name, **options)
        self.machines.append(machine)
        if lend:
            machine.lend()
        return machine

    def jump(self, seconds):
        """Let time pass with the whole service down."""
        self._clock.shift(seconds)

    def wait(self, seconds):
        """Let time pass with the service up and every connected host reporting."""
        liveness.renew_pulse(liveness.WEB)
        while seconds > 0:
            self.jump(min(seconds, HEARTBEAT_SECONDS))
            seconds -= HEARTBEAT_SECONDS
            liveness.renew_pulse(liveness.WEB)
            for machine in self.machines:
                if machine.connected:
                    machine.beat()
            sweep.sweep()
            plan()
