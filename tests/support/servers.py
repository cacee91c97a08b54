"""Throwaway PostgreSQL and Redis servers, and a link that can be cut. All are on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg
import redis

from tests.support import needs
from tests.support.waiting import until


def free_port():
    """Below the range that the kernel hands out, so that no connection takes it while its server restarts."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, *, durable=False):
        self._settings = f"-c max_connections=200 -c {'shared_buffers=512MB' if durable else 'fsync=off'}"

    def __enter__(self):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
        self._bin = Path(needs.program("initdb", *debian)).resolve().parent
        self._folder, self._port = tempfile.mkdtemp(prefix="gputide-postgres-"), free_port()
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        if self._user:
            shutil.chown(self._folder, **self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=gputide", "--encoding=UTF8", "--no-locale")
        self.start()
        return self

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' {self._settings}"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def kill(self):
        """As in a crash: it recovers from its journal at the next start."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def __exit__(self, *_):
        if Path(self._folder, "postmaster.pid").exists():
            self.kill()
        shutil.rmtree(self._folder)

    def new_database(self):
        name = f"db_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://gputide@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [self._bin / program, "--pgdata", self._folder, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **self._user)


class Redis:
    def __init__(self):
        self._port = free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def start(self):
        command = [needs.program("redis-server"), "--port", str(self._port), "--bind", "127.0.0.1", "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(lambda: is_listening(self._port))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def client(self):
        return redis.Redis.from_url(self.url)


class Link:
    """A relay between an agent and the test's server."""

    def __init__(self, server_port, scheme="http"):
        self._server_port, self._sockets, self._up = server_port, [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.hold_up = b""
        """While set, a request that contains these bytes is not passed on."""
        self.puts = []
        """The request lines of those that were passed on."""
        self.is_holding = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._up = False
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._up = True

    def close(self):
        self.hold_up = b""
        self.cut()
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._server_port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += [near, far]
            if self._up:
                threading.Thread(target=self._copy, args=[far, near], daemon=True).start()
                self._copy(near, far)

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.hold_up and self.hold_up in data:
                    self.is_holding.set()
                    until(lambda: not self.hold_up)
                target.sendall(data)
                self.puts += [data.partition(b" HTTP")[0].decode()] if data.startswith(b"PUT /") else []
            target.shutdown(socket.SHUT_RDWR)
