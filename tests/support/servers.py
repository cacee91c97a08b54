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

# These are below the range that the kernel hands out, so no outgoing connection takes one while its server restarts.
_PORTS = range(10_000, 30_000)
_CHUNK_BYTES = 65536


def free_port():
    while True:
        port = secrets.choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


class Postgres:
    """A PostgreSQL server that runs inside a `with` block. Only a `durable` one waits for the disk."""

    def __init__(self, *, durable=False):
        self._tuning = "shared_buffers=512MB" if durable else "fsync=off"

    def __enter__(self):
        # Debian keeps initdb off the PATH.
        debian_paths = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
        self._bin = Path(needs.program("initdb", *debian_paths)).resolve().parent
        self._folder = tempfile.mkdtemp(prefix="gputide-postgres-")
        self._port = free_port()
        self._user = None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._user = "nobody"
            shutil.chown(self._folder, user=self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=gputide", "--encoding=UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_):
        if Path(self._folder, "postmaster.pid").exists():
            self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        settings = [
            f"port={self._port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=''",
            "max_connections=200",
            self._tuning,
        ]
        options = " ".join(f"-c {setting}" for setting in settings)
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def kill(self):
        """Stop the server as a crash would. It recovers from its journal at the next start."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, copy_of=None):
        """Create a database and return its URL. It is empty, or a copy of the one with the URL `copy_of`."""
        name = f"db_{secrets.token_hex(4)}"
        template = copy_of.rpartition("/")[2] if copy_of else "template1"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://gputide@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [self._bin / program, "--pgdata", self._folder, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", user=self._user)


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

    def restart(self):
        self.kill()
        self.start()

    def client(self):
        return redis.Redis.from_url(self.url)


class Link:
    """A TCP relay in front of the test's server, with which a test cuts or stalls a client's connections."""

    def __init__(self, server_port, scheme="http"):
        self._server_port = server_port
        self._sockets = []
        self._is_up = True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stall_on = b""
        self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.has_stalled = threading.Event()
        # In both directions together.
        self.carried_bytes = 0
        start_thread(self._accept)

    def cut(self):
        self._is_up = False
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_up = True

    def stall_requests_with(self, text):
        """Hold back every request that contains these bytes, until `stop_stalling` is called."""
        self._stall_on = text

    def stop_stalling(self):
        self._stall_on = b""

    def close(self):
        self.stop_stalling()
        self.cut()
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                start_thread(self._relay, client)

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += [client, server]
            if self._is_up:
                start_thread(self._copy, server, client)
                self._copy(client, server)

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                if self._stall_on and self._stall_on in data:
                    self.has_stalled.set()
                    until(lambda: not self._stall_on)
                self.carried_bytes += len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
