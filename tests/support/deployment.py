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
from functools import partial

import httpx

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor.watchdog import Watchdog
from tests.support import needs
from tests.support.servers import Link, Redis, free_port, is_listening
from tests.support.waiting import until

GPUTIDE = [sys.executable, "-m", "gputide"]
TIMEOUT_SECONDS = 90

_CANCELLED_RUNS = 2000


def clean_environment(**variables):
    """Return this process's environment without its settings for gputide and Django, and with `variables` added."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GPUTIDE_", "DJANGO_"))}
    return inherited | variables


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def unix(instant):
    """Convert one of the API's ISO 8601 times to Unix time."""
    return datetime.fromisoformat(instant).timestamp()


def run_command(command, *, timeout=TIMEOUT_SECONDS, **options):
    """Run a command to its end and capture its output as text. It is allowed to fail."""
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


class Process:
    """A background process that appends its output to the file `log`. It can be killed and started again."""

    def __init__(self, command, env, log):
        self.command = command
        self.env = env
        self.log = log
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, cwd=self.log.parent)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def restart(self):
        self.kill()
        self.start()

    def until(self, condition, **options):
        """Wait for a condition. If the process exits first, fail at once and show its log."""

        def check():
            assert self.popen.poll() is None, self.log.read_text()
            return condition()

        return until(check, **options)


class Api(httpx.Client):
    """The REST API, as one user."""

    def __init__(self, url, token, verify=True):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api/v1/", headers=headers, timeout=TIMEOUT_SECONDS, verify=verify)
        self.token = token

    def ok(self, method, path, body=None, **query):
        """Send a request that must succeed, and return its JSON."""
        response = self.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def results(self, path, **query):
        """Return the first page of a list."""
        return self.ok("GET", path, **query)["results"]

    def event_kinds(self, path):
        """Return the kinds of the events of the task or host at `path`."""
        return [event["kind"] for event in self.results(f"{path}/events/")]

    def upload(self, content):
        """Upload a file, and return the upload's id."""
        return self.post("uploads/", files={"file": ("file", content)}).json()["id"]

    def submit(self, host, script, /, *arguments, **fields):
        """Submit a Python script for `host`, and return the task's id. With `host=None` too, any host may run it."""
        body = {"command": ["python", "-c", script, *arguments], "host": host.id, "time_seconds": 120} | fields
        return self.ok("POST", "tasks/", body)["id"]

    def run(self, host, script, /, *arguments, **fields):
        """Submit a Python script, and return the task once it is final."""
        return self.final(self.submit(host, script, *arguments, **fields))

    def cancel(self, task_id):
        return self.ok("POST", f"tasks/{task_id}/cancel/")

    def task(self, task_id):
        return self.ok("GET", f"tasks/{task_id}/")

    def until(self, task_id, **wanted):
        """Wait until a task's fields have the `wanted` values, and return the task. Fail if it ends without them."""
        long_poll = {}

        def matching_task():
            task = self.ok("GET", f"tasks/{task_id}/", **long_poll)
            if all(task[name] == value for name, value in wanted.items()):
                return task
            assert not task["final"], task
            # The server answers the next request as soon as the state changes, and otherwise after a second.
            long_poll.update(state=task["state"], wait=1)
            return None

        return until(matching_task, every=0.05)

    def final(self, task_id):
        """Wait until a task is final, and return it."""
        task = self.ok("GET", f"tasks/{task_id}/", wait=60)
        assert task["final"], task
        return task

    def log(self, task_id):
        return self.get(f"tasks/{task_id}/log/").content

    def until_logged(self, task_id, text):
        until(lambda: text in self.log(task_id))

    def output(self, task_id, path):
        """Return the text of a file that a task wrote."""
        return self.get(f"tasks/{task_id}/outputs/{path}").text


class Browser(httpx.Client):
    """A visitor to the web pages, with cookies but without JavaScript."""

    def __init__(self, site):
        super().__init__(base_url=site.url, follow_redirects=True, timeout=TIMEOUT_SECONDS, verify=site.verify)
        self.headers["Origin"] = site.url

    def submit(self, page, action=None, **fields):
        """Open a page, and post its form."""
        self.get(page)
        return self.post(action or page, data=fields | {"csrfmiddlewaretoken": self.cookies["csrftoken"]})

    def set_password(self, password_link, password):
        """Follow a link from `gputide admin password-link`, which also signs in. Return the page that it ends on."""
        form_url = str(self.get(password_link).url)
        return self.submit(form_url, new_password1=password, new_password2=password)

    def make_token(self):
        """Make an API token for whoever is signed in."""
        page = self.submit("/tokens/", name="test")
        return re.search(r"gt_\w+", page.text)[0]


def _is_over(attempt, watchdog):
    """A test may have stopped the attempt's supervisor, which then needs the watchdog."""
    watchdog.check()
    return not attempt.is_supervised()


class Host:
    """A host with a running agent. `flags` are options of `gputide agent run`.

    - `gpus` are the cards to simulate. With None, the agent asks NVML.
    - `relayed` makes the agent connect through `self.link`, which a test can cut.
    - `wrapper` is a command to put before the agent's. `{state_dir}` in it stands for the agent's state folder.
    - `created` is the API's record of a host that has been added already, with its join token.
    - `program` is the agent's `gputide` command, if that differs from the site's.
    """

    def __init__(
        self, site, *flags, gpus="1xRTX 4090", env=None, relayed=False, wrapper=(), created=None, program=None
    ):
        env = env or {}
        if "NVML_STUB" in env:
            needs.no_real_driver()
        if created is None:
            created = site.owner.ok("POST", "hosts/", {"name": f"host-{secrets.token_hex(3)}", "turnover_seconds": 0})
        self.site = site
        self.id = created["id"]
        self.name = created["name"]
        self.state_dir = site.folder / self.name
        self.state_dir.mkdir()
        self.link = Link(site.port, httpx.URL(site.url).scheme) if relayed else None

        wrapper = [word.format(state_dir=self.state_dir) for word in wrapper]
        program = program or site.program
        self._agent_command = [*wrapper, *program, "agent"]
        command = [*self._agent_command, "run", "--state-dir", self.state_dir, *flags, *needs.isolation_flags()]
        if gpus:
            command += ["--simulate-gpus", gpus]
        self._join(command, clean_environment(**site.trust, **env), created["join_token"])

    def _join(self, command, env, join_token):
        server_url = self.link.url if self.link else self.site.url
        first_command = [*command, "--server", server_url, "--token", join_token]
        self.agent = Process(first_command, env, self.site.folder / f"{self.name}.log")
        self.agent.command = command  # A restarted agent needs no token.
        self.agent.until(lambda: self.get()["status"] == "online")

    def get(self):
        """Return the API's record of the host, as its owner sees it."""
        return self.site.owner.ok("GET", f"hosts/{self.id}/")

    def update(self, **fields):
        return self.site.owner.ok("PATCH", f"hosts/{self.id}/", fields)

    def reclaim_now(self, **fields):
        return self.site.owner.ok("POST", f"hosts/{self.id}/reclaim/", {"mode": "now"} | fields)

    def command(self, *arguments):
        """Run one of `gputide agent`'s commands on the host, as its owner would."""
        command = [*self._agent_command, *arguments, "--state-dir", self.state_dir]
        return run_command(command, env=self.agent.env, cwd=self.site.folder, timeout=None)

    def lend(self, seconds=3 * 3600, **fields):
        """Add a window that began a minute ago and ends `seconds` from now."""
        window = {"host": self.id, "timezone": "UTC", "start": from_now(-60), "end": from_now(seconds)} | fields
        return self.site.owner.ok("POST", "windows/", window)

    def create_go_file(self):
        """Create the file `go` in the folder of the host's only task. Some of the tests' scripts wait for it."""
        (work_folder,) = self.state_dir.glob("attempts/*/box/work")
        (work_folder / "go").touch()

    def until_idle(self):
        """Wait until the agent has cleaned up after all tasks, which happens a moment after they become final."""
        until(lambda: not any((self.state_dir / "attempts").iterdir()))

    def close(self):
        """Kill the agent and its tasks, and delete the host's windows so that no later task is booked on it."""
        self.agent.kill()
        for attempt in AttemptFolder.all_in(self.state_dir):
            attempt.abort()
            until(partial(_is_over, attempt, Watchdog(attempt)))
            attempt.end()
            attempt.remove()
        if self.link:
            self.link.close()
        with suppress(httpx.HTTPError):
            for window in self.site.owner.results("windows/", host=self.id):
                self.site.owner.delete(f"windows/{window['id']}/")


class Site:
    """A server that runs inside a `with` block, with an `owner` and a `borrower` who are API clients.

    It is the embedded server, or with `postgres` the production layout: PostgreSQL, Redis and a separate worker.
    It starts from nothing, or from a copy of `prepared`, which is a `PreparedData`. Each of `settings` becomes a
    GPUTIDE_* variable.
    """

    def __init__(self, folder, postgres=None, program=GPUTIDE, prepared=None, **settings):
        self.folder = folder
        self.data_dir = folder / "data"
        self.program = program
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment(GPUTIDE_DATA_DIR=str(self.data_dir), GPUTIDE_MODEL_HUB="none")
        self.env |= {f"GPUTIDE_{name.upper()}": str(value) for name, value in settings.items()}
        if "mail_url" in settings:
            self.env["GPUTIDE_PUBLIC_URL"] = self.url
        self.server_flags = []
        # The variables with which agents and the CLI trust the server's certificate.
        self.trust = {}
        # The usernames of the owner and the borrower.
        self.people = ("olga", "bo")
        self.hosts = []
        self.server = None
        self.worker = None
        self.redis = None
        self._postgres = postgres
        self._prepared = prepared

    def use_https(self, authority_file):
        """Make the site's users and hosts connect over HTTPS, and trust the given certificate authority."""
        self.url = f"https://127.0.0.1:{self.port}"
        self.trust = {"GPUTIDE_CA_FILE": str(authority_file)}
        self.env["GPUTIDE_PUBLIC_URL"] = self.url

    @property
    def verify(self):
        """The value for httpx's parameter of that name."""
        if self.trust:
            return ssl.create_default_context(cafile=self.trust["GPUTIDE_CA_FILE"])
        return True

    # Starting and stopping

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.close_hosts()
        self.stop()
        if self.redis:
            self.redis.kill()

    def _start(self):
        if self._prepared:
            self._prepared.copy_to(self)
        if self._postgres:
            self._start_backing_services()
            self.worker = Process([*self.program, "worker"], self.env, self.folder / "worker.log")
        self.server = Process(self._server_command(), self.env, self.folder / "server.log")
        self._connect_users()
        self.await_server()
        if self._prepared:
            # With no users to add, a test would otherwise begin before the worker has reported for the first time.
            self.server.until(lambda: self.health() == "ok")

    def _start_backing_services(self):
        redis = Redis()
        redis.start()
        self.redis = redis
        self.env.setdefault("GPUTIDE_BROKER_URL", redis.url)
        if "GPUTIDE_DATABASE_URL" not in self.env:
            self.env["GPUTIDE_DATABASE_URL"] = self._postgres.new_database()

    def _server_command(self):
        return [*self.program, "server", "--port", str(self.port), *self.server_flags]

    def _connect_users(self):
        owner_name, borrower_name = self.people
        if self._prepared:
            self.owner = self.prepared_user(owner_name)
            self.borrower = self.prepared_user(borrower_name)
            self.root = self.prepared_user("root")
        else:
            self.owner = self.add_user(owner_name, "--owner")
            self.borrower = self.add_user(borrower_name)

    def await_server(self):
        self.server.until(lambda: is_listening(self.port))

    def health(self):
        """Return the status that /healthz reports."""
        try:
            return httpx.get(f"{self.url}/healthz", verify=self.verify).json()["status"]
        except (httpx.HTTPError, ValueError):
            return "unreachable"

    def stop(self):
        """Kill the server and the worker."""
        if self.server:
            self.server.kill()
        if self.worker:
            self.worker.kill()

    def upgrade(self):
        """Replace a release's server and worker by today's, as an operator would."""
        self.stop()
        self.program = GPUTIDE
        self.server.command = self._server_command()
        self.server.start()
        if self.worker:
            self.worker.command = [*GPUTIDE, "worker"]
            self.worker.start()
        self.await_server()

    def take_logs(self):
        """Return what the site's processes have printed since the last call."""
        text = ""
        for log in self.folder.glob("*.log"):
            text += log.read_text()
            log.write_text("")
        return text

    def assert_no_traceback(self):
        logs = self.take_logs()
        assert "Traceback" not in logs, logs

    # What an operator does

    def try_admin(self, *arguments):
        """Run one of `gputide admin`'s commands, which is allowed to fail."""
        return run_command([*self.program, "admin", *arguments], env=self.env, cwd=self.folder, timeout=None)

    def admin(self, *arguments):
        """Run one of `gputide admin`'s commands, which must succeed. Return its standard output."""
        result = self.try_admin(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def add_user(self, *arguments):
        token = self.admin("add-user", *arguments).splitlines()[-1]
        return Api(self.url, token, self.verify)

    def prepared_user(self, username):
        """Return an API client for one of the users of the prepared data."""
        return Api(self.url, self._prepared.tokens[username], self.verify)

    def password_link(self, username):
        path = re.search(r"/accounts/\S+", self.admin("password-link", username))[0]
        return self.url + path

    def add_template(self, name, definition, script=""):
        """Store a template, as the admin's page does."""
        code = f"SiteTemplate.objects.create(name={name!r}, definition={definition!r}, script={script!r})"
        shell = [sys.executable, "-m", "django", "shell", "--settings=reservations.config.settings", "-c", code]
        subprocess.run(shell, env=self.env, check=True, capture_output=True)

    def slow_down_retraining(self):
        """Import a long history of cancelled runs, from which the predictor learns nothing.

        A site retrains whenever its history has grown by a few percent. On a new site that is after almost every
        task, and each time it starts a process that takes seconds of CPU.
        """
        rows = [f"{1_600_000_000 + number},long ago,1,cancelled\n" for number in range(_CANCELLED_RUNS)]
        history = "submitted_at,workload,run_seconds,outcome\n" + "".join(rows)
        self.root.post("history/imports/", files={"file": ("history.csv", history.encode())}).raise_for_status()

    # Hosts

    def add_host(self, *flags, lend=True, **options):
        """Start a `Host`, and lend it for the next hours unless `lend` is false."""
        host = Host(self, *flags, **options)
        self.hosts.append(host)
        if lend:
            host.lend()
        return host

    def close_hosts(self):
        while self.hosts:
            self.hosts.pop().close()

    # The command line, on a user's laptop. The user is the borrower unless another is given.

    def cli_environment(self, user=None):
        home = str(self.folder / "laptop")
        user = user or self.borrower
        return clean_environment(
            HOME=home,
            XDG_CONFIG_HOME=home,
            XDG_STATE_HOME=home,
            TZ="UTC",
            GPUTIDE_URL=self.url,
            GPUTIDE_TOKEN=user.token,
            **self.trust,
        )

    def logged_out_environment(self):
        return {name: value for name, value in self.cli_environment().items() if not name.startswith("GPUTIDE")}

    def cli(self, *arguments, user=None, cwd=None):
        """Run a `gputide` command, which is allowed to fail."""
        command = [*self.program, *arguments]
        return run_command(command, env=self.cli_environment(user), cwd=cwd or self.folder, stdin=subprocess.DEVNULL)

    def says(self, *arguments, **options):
        """Run a `gputide` command, which must succeed. Return its standard error followed by its standard output."""
        result = self.cli(*arguments, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stderr + result.stdout

    def json(self, command, *arguments, **options):
        """Run a `gputide` command with `--json`. It must succeed."""
        result = self.cli(command, "--json", *arguments, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)
