"""The site on which permissions are tested and the API is fuzzed."""

import json

from django.db import transaction

from reservations.models import Team
from tests.reservations.cast import Machine, Person, later, task_body
from tests.support.archives import tar


class Scene:
    """A site that has one of everything that a route can name, and three people who own none of it.

    Everything is bo's or olga's. cy is another borrower in bo's team, to which olga's host is lent. otto owns another
    host, and out is in no team.
    """

    def __init__(self, world, admin, otto):
        olga = world.owner
        bo = world.borrower
        self.cy = Person("cy")
        self.people = [self.cy, otto, Person("out")]
        admin.create_team("vision", self.cy, owners=[bo])
        lab = world.machine()
        olga.ok("PATCH", lab.path, {"lent_to": ["vision"]})
        self.agent = Machine(otto, "elsewhere")
        upload = bo.upload(tar({"private": b""}))
        task = bo.book(name="private", inputs=[{"upload": upload, "path": "in"}])
        self.ids = {
            "attempt": lab.start(task),
            "task": task.id,
            "host": lab.id,
            "team": Team.objects.get().pk,
            "user": bo.user.pk,
            "upload": upload,
            "window": olga.listed("windows/", "id")[0],
            "token": bo.ok("POST", "tokens/", {"name": "private"})["id"],
            "dataset": bo.ok("POST", "datasets/", {"name": "shared", "upload": upload, "team": "vision"})["id"],
            "destination": bo.ok("POST", "destinations/", {"url": "json://127.0.0.1/private"})["id"],
            "invitation": bo.ok("POST", "invitations/", {"email": "private@example.org", "team": "vision"})["id"],
        }
        lab.send_files(task, {"result": b"private", "result.png": b"private"})
        self.ids["copy"] = bo.ok("POST", f"{task.path}live-copies/", {})["id"]
        lab.exchange(task, f"live-copies/{self.ids['copy']}", [], [])
        self.ids["share"] = bo.ok("POST", f"{task.path}shares/", {"user": "olga"})["id"]
        spare = world.machine("spare")
        self.ids["reclaim"] = olga.ok("POST", f"{spare.path}reclaim/", {"mode": "drain"})["id"]
        olga.ok("PATCH", spare.path, {"lent_to": []})
        self.bodies = {
            "datasets/": {"name": "mine", "upload": upload},
            "destinations/": {"url": "json://127.0.0.1/"},
            "folders/": {"pages": ["a" * 64]},
            "hosts/": {"name": "new"},
            "invitations/": {"email": "a@example.org", "team": "vision"},
            "quotes/": task_body(host=lab.id),
            "tasks/": task_body(host=lab.id),
            "tasks/bulk/": {"tasks": [task_body(after=[{"task": task.id}])]},
            "tasks/cancel/": {"ids": [task.id]},
            "teams/": {"name": "new"},
            "tokens/": {"name": "new"},
            "uploads/": {"sha256": "a" * 64, "size_bytes": 1},
            "/uploads/": {"sha256": "a" * 64, "size_bytes": 1},
            "windows/": {"host": lab.id, "timezone": "UTC", "start": later(0), "end": later(60)},
            "heartbeat": self.agent.report,
            "attempts/{attempt}/grant": {"gpu_uuids": []},
            "attempts/{attempt}/finish": {"report": {"token": "x"}},
            "/api/v1/logins/": {"name": "x"},
            "/api/v1/logins/collect/": {"secret": "wrong"},
            "/agent/v1/join": {"join_token": "wrong", "secret": "s" * 32},
        }

    def status_of(self, client, route, prefix=""):
        """Make a request, check that it leaks nothing, undo its changes and return its status. Any success is 200."""
        method, path = route.split()
        with transaction.atomic():
            data = json.dumps(self.bodies.get(path, {})) if method != "GET" else ""
            reply = client.generic(method, prefix + path.format(**self.ids), data, content_type="application/json")
            content = reply.getvalue()
            transaction.set_rollback(True)
        if "schema" not in path:
            assert b"private" not in content, route
        if reply.status_code >= 300:
            return reply.status_code
        assert self.ids["task"].encode() not in content, route
        return 200
