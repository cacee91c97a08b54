"""The whole service as real processes, driven only through its command line and its API."""

import json
import os
import re
import secrets
import ssl
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from gputide.agent.state.state_files import AttemptFolder
from tests.support import needs
from tests.support.servers import Link, Redis, free_port, is_listening
from tests.support.waiting import until

GPUTIDE = [sys.executable, "-m", "gputide"]


def clean_environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith(("GPUTIDE_", "DJANGO_"))} | variables


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def unix(instant):
    return datetime.fromisoformat(instant).timestamp()


class Process:
    def __init__(self, command, env, log):
        self.command, self.env, self.log = command, env, log
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, cwd=self.log.parent)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def is_alive(self):
        assert self.popen.poll() is None, self.log.read_text()
        return True


class Api(httpx.Client):
    def __init__(self, url, token, verify=True):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api/v1/", headers=headers, timeout=90, verify=verify)
        self.token = token

    def notices(self):
        return [notice["kind"] for notice in self.ok("GET", "notices/")["results"]][::-1]

    def ok(self, method, path, body=None, **query):
        response = self.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def upload(self, content):
        return self.post("uploads/", files={"file": ("file", content)}).json()["id"]

    def submit(self, host, script, /, *arguments, **fields):
        body = {"command": ["python", "-c", script, *arguments], "host": host.id, "time_seconds": 120} | fields
        return self.ok("POST", "tasks/", body)["id"]

    def task(self, task_id):
        return self.ok("GET", f"tasks/{task_id}/")

    def until(self, task_id, **wanted):
        def reached():
            task = self.task(task_id)
            matches = all(task[name] == value for name, value in wanted.items())
            assert matches or not task["final"], task
            return matches and task

        return until(reached, every=0.1)

    def final(self, task_id):
        task = self.ok("GET", f"tasks/{task_id}/", wait=60)
        assert task["final"], task
        return task

    def log(self, task_id):
        return self.get(f"tasks/{task_id}/log/").content

    def until_logged(self, task_id, text):
        until(lambda: text in self.log(task_id), every=0.1)

    def events(self, path):
        return [event["kind"] for event in self.ok("GET", f"{path}/events/")["results"]]


class Browser(httpx.Client):
    def __init__(self, site):
        super().__init__(base_url=site.url, follow_redirects=True, timeout=90, verify=site.verify)
        self.headers["Origin"] = site.url

    def submit(self, page, action=None, **fields):
        self.get(page)
        return self.post(action or page, data=fields | {"csrfmiddlewaretoken": self.cookies["csrftoken"]})

    def token(self):
        """For whoever is signed in."""
        return re.search(r"gt_\w+", self.submit("/tokens/", name="test").text)[0]


class Host:
    def __init__(
        self, site, *flags, gpus="1xRTX 4090", env=None, relayed=False, wrapper=(), created=None, program=None
    ):
        """`created` is a host that has been added already, with its join token. `program` is the agent's command."""
        if "NVML_STUB" in (env or {}):
            needs.no_real_driver()
        name = f"host-{secrets.token_hex(3)}"
        created = created or site.owner.ok("POST", "hosts/", {"name": name, "turnover_seconds": 0})
        self.site, self.name = site, created["name"]
        self.id, self.state_dir = created["id"], site.folder / self.name
        self.state_dir.mkdir()
        wrapper = [word.format(state_dir=self.state_dir) for word in wrapper]
        self.link = Link(site.port, httpx.URL(site.url).scheme) if relayed else None
        self._agent_command = [*wrapper, *(program or site.program), "agent"]
        command = [*self._agent_command, "run", "--state-dir", self.state_dir, *flags]
        command += ["--simulate-gpus", gpus] if gpus else []
        command += [] if needs.has_sandbox() else ["--unconfined"]
        joining = ["--server", self.link.url if self.link else site.url, "--token", created["join_token"]]
        self.agent = Process(
            command + joining, clean_environment(**site.trust, **env or {}), site.folder / f"{self.name}.log"
        )
        self.agent.command = command  # from now on, it needs no token
        until(lambda: self.agent.is_alive() and self.get()["status"] == "online")

    def get(self):
        return self.site.owner.ok("GET", f"hosts/{self.id}/")

    def command(self, *arguments):
        """Run one of `gputide agent`'s commands on the host, as its owner would."""
        command = [*self._agent_command, *arguments, "--state-dir", self.state_dir]
        return subprocess.run(command, env=self.agent.env, capture_output=True, text=True, cwd=self.site.folder)

    def lend(self, seconds=3 * 3600, **fields):
        window = {"host": self.id, "timezone": "UTC", "start": from_now(-60), "end": from_now(seconds)} | fields
        return self.site.owner.ok("POST", "windows/", window)

    def until_idle(self):
        """A task is final a moment before its agent has cleared up after it."""
        until(lambda: not any((self.state_dir / "attempts").iterdir()))

    def close(self):
        self.agent.kill()
        for attempt in AttemptFolder.all_in(self.state_dir):
            attempt.end()
            attempt.remove()
        if self.link:
            self.link.close()
        with suppress(httpx.HTTPError):
            for window in self.site.owner.ok("GET", "windows/", host=self.id)["results"]:
                self.site.owner.delete(f"windows/{window['id']}/")


class Site:
    """Embedded, or with `postgres` the production layout: PostgreSQL, Redis and a worker of its own."""

    def __init__(self, folder, postgres=None, program=GPUTIDE, **settings):
        self.folder, self.port, self.program = folder, free_port(), program
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment(GPUTIDE_DATA_DIR=str(folder / "data"), GPUTIDE_MODEL_HUB="none")
        self.env |= {f"GPUTIDE_{name.upper()}": str(value) for name, value in settings.items()}
        if "mail_url" in settings:
            self.env["GPUTIDE_PUBLIC_URL"] = self.url
        self._postgres = postgres
        self.hosts, self.server, self.worker, self.redis = [], None, None, None
        self.flags, self.trust, self.people = [], {}, ("olga", "bo")

    def serve_https(self, authority):
        """From now on, its people and hosts trust that file."""
        self.url, self.trust = f"https://127.0.0.1:{self.port}", {"GPUTIDE_CA_FILE": str(authority)}
        self.env["GPUTIDE_PUBLIC_URL"] = self.url

    @property
    def verify(self):
        return ssl.create_default_context(cafile=self.trust["GPUTIDE_CA_FILE"]) if self.trust else True

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self):
        if self._postgres:
            redis = Redis()
            redis.start()
            self.redis = redis
            self.env = {
                "GPUTIDE_DATABASE_URL": self._postgres.new_database(),
                "GPUTIDE_BROKER_URL": redis.url,
            } | self.env
            self.worker = Process([*self.program, "worker"], self.env, self.folder / "worker.log")
        command = [*self.program, "server", "--port", str(self.port), *self.flags]
        self.server = Process(command, self.env, self.folder / "server.log")
        self.owner, self.borrower = self.add_user(self.people[0], "--owner"), self.add_user(self.people[1])
        self.await_server()

    def __exit__(self, *_):
        self.close_hosts()
        for part in filter(None, (self.server, self.worker, self.redis)):
            part.kill()

    def stop(self):
        for part in filter(None, (self.server, self.worker)):
            part.kill()

    def upgrade(self):
        """Replace a release's server and worker by today's, as an operator would."""
        self.stop()
        self.program = GPUTIDE
        self.server.command = [*GPUTIDE, "server", "--port", str(self.port), *self.flags]
        self.server.start()
        if self.worker:
            self.worker.command = [*GPUTIDE, "worker"]
            self.worker.start()
        self.await_server()

    def await_server(self):
        until(lambda: self.server.is_alive() and is_listening(self.port))

    def admin(self, *arguments):
        done = subprocess.run([*self.program, "admin", *arguments], env=self.env, capture_output=True, cwd=self.folder)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def add_template(self, name, definition, script=""):
        """As the admin's page does."""
        code = f"SiteTemplate.objects.create(name={name!r}, definition={definition!r}, script={script!r})"
        shell = [sys.executable, "-m", "django", "shell", "--settings=reservations.config.settings", "-c", code]
        subprocess.run(shell, env=self.env, check=True, capture_output=True)

    def add_user(self, *arguments):
        return Api(self.url, self.admin("add-user", *arguments).splitlines()[-1], self.verify)

    def password_link(self, username):
        return self.url + re.search(r"/accounts/\S+", self.admin("password-link", username))[0]

    def add_host(self, *flags, lend=True, **options):
        self.hosts.append(host := Host(self, *flags, **options))
        if lend:
            host.lend()
        return host

    def close_hosts(self):
        while self.hosts:
            self.hosts.pop().close()

    def take_logs(self):
        """What every process has printed since the last call."""
        text = "".join(log.read_text() for log in self.folder.glob("*.log"))
        for log in self.folder.glob("*.log"):
            log.write_text("")
        return text

    def cli_environment(self, user=None):
        home = str(self.folder / "laptop")
        login = {"GPUTIDE_URL": self.url, "GPUTIDE_TOKEN": (user or self.borrower).token}
        return clean_environment(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=home, TZ="UTC", **login, **self.trust)

    def says(self, *arguments, **options):
        """All that a command prints, which must succeed."""
        done = self.cli(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr + done.stdout

    def json(self, command, *arguments, **options):
        done = self.cli(command, "--json", *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def cli(self, *arguments, user=None, cwd=None):
        options = {"env": self.cli_environment(user), "cwd": cwd or self.folder, "stdin": subprocess.DEVNULL}
        return subprocess.run([*self.program, *arguments], capture_output=True, text=True, timeout=90, **options)
