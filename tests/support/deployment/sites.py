"""A real server, with its workers and its first users."""

import json
import os
import re
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.deployment.clients import Api
from tests.support.deployment.hosts import Host
from tests.support.deployment.processes import GPUTIDE, Process, clean_environment, run_command
from tests.support.servers import Redis, free_port, is_listening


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

    def bytes_in_data_folder(self):
        """Return the size of the stored files there. The server may be deleting some meanwhile."""
        total_bytes = 0
        for folder, _, names in os.walk(self.data_dir / "files"):
            for name in names:
                with suppress(FileNotFoundError):
                    total_bytes += Path(folder, name).stat().st_size
        return total_bytes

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
            XDG_CACHE_HOME=home,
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

    def answer(self, typed, *arguments, user=None):
        """Run a `gputide` command at a terminal, and type an answer to its question. It is allowed to fail."""
        keyboard, terminal = os.openpty()
        try:
            os.write(keyboard, f"{typed}\n".encode())
            command = [*self.program, *arguments]
            return run_command(command, env=self.cli_environment(user), cwd=self.folder, stdin=terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)

    def json(self, command, *arguments, **options):
        """Run a `gputide` command with `--json`. It must succeed."""
        result = self.cli(command, "--json", *arguments, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)
