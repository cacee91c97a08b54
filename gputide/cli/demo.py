"""`gputide demo`: the real server and real agents, in a folder that is deleted afterwards."""

import os
import random
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import date
from pathlib import Path

import click

from gputide.cli.server import django_ready
from gputide.client import Client, Json
from gputide.core.errors import GputideError
from gputide.core.http import Unreachable
from gputide.core.weekly import parse_weekly

_EXAMPLE = Path(__file__).with_name("example")
_DEFAULT_PORT = 8000
_START_SECONDS = 90
_MAX_SAMPLES = 200


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help=f"[default: {_DEFAULT_PORT}, or any free one]")
def demo(port: int | None) -> None:
    """Try gputide: a server, two hosts and running tasks. Ctrl-C deletes it all.

    \b
    Example:
      gputide demo --port 8080
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputide-demo-"))).resolve()
        Demo(folder, port or _free_port(), stack).run()


class Demo:
    def __init__(self, folder: Path, port: int, stack: ExitStack) -> None:
        self._folder, self._port, self._stack = folder, port, stack
        self._url = f"http://127.0.0.1:{port}"
        self._processes: list[subprocess.Popen] = []

    def run(self) -> None:
        # Whatever deployment this shell is set up for, the demo must not touch it.
        for name in [name for name in os.environ if name.startswith("GPUTIDE_")]:
            del os.environ[name]
        os.environ["GPUTIDE_DATA_DIR"] = str(self._folder / "server")
        password = secrets.token_hex(6)
        with django_ready():
            from reservations.services import accounts, tokens
            from workers.web import claim_address

            claim_address("127.0.0.1", self._port)
            _, token = tokens.make(accounts.add_user("demo", admin=True, password=password), "demo")
        self._start("server", "--port", str(self._port))
        client = Client(self._url, token)
        has_gpus, has_sandbox = _has_gpus(), _has_sandbox(self._folder)
        self._wait(lambda: client.get("me/"))

        flags = [] if has_sandbox else ["--unconfined"]
        yours = self._add_host(client, "workstation", flags + ([] if has_gpus else ["--simulate-gpus", "2xRTX 4090"]))
        theirs = self._add_host(client, "lab-server", [*flags, "--simulate-gpus", "2xA100"])
        self._wait(lambda: all(host["status"] == "online" for host in client.each("hosts/")))
        inputs = [{"upload": client.upload(_EXAMPLE / "train.py")["id"], "path": "train.py"}]
        sample = self._book_sample(client, theirs, inputs, epochs=30)
        self._wait(lambda: client.get(f"tasks/{sample['id']}/")["started_at"])

        project = shutil.copytree(_EXAMPLE, self._folder / "project")
        click.echo(self._welcome(password, token, project, yours, has_gpus=has_gpus, has_sandbox=has_sandbox))
        for _ in range(_MAX_SAMPLES):
            self._wait(lambda: not client.get("tasks/", final="false", limit=1)["results"], seconds=float("inf"))
            self._book_sample(client, theirs, inputs, epochs=random.randint(20, 90))
        self._wait(lambda: False, seconds=float("inf"))

    def _welcome(
        self, password: str, token: str, project: Path, host: Json, *, has_gpus: bool, has_sandbox: bool
    ) -> str:
        program = Path(sys.executable).with_name("gputide")
        gputide = shlex.join([str(program)] if program.exists() else [sys.executable, "-m", "gputide"])
        return "\n".join(
            [
                f"\nThe demo is at {self._url}. Sign in as demo, with the password {password}\n",
                "The host 'workstation' has this machine's real GPUs. Those of 'lab-server' are simulated."
                if has_gpus
                else "This machine has no NVIDIA GPU, so the GPUs are simulated. Tasks are real processes.",
                "Tasks run in a bubblewrap sandbox."
                if has_sandbox
                else "No sandbox can start here, so tasks are UNCONFINED: they run as you. Install bubblewrap for one.",
                "A sample task is running now, and more follow. To run one of your own, in another terminal:\n",
                f"  cd {shlex.quote(str(project))} && GPUTIDE_URL={self._url} GPUTIDE_TOKEN={token} "
                f"{gputide} run --host {host['name']} -- python train.py\n",
                "Ctrl-C stops the demo and deletes its data.",
            ]
        )

    def _add_host(self, client: Client, name: str, flags: list[str]) -> Json:
        host = client.post("hosts/", {"name": name})
        for window in parse_weekly("always", date.today()):
            times = {"start": window.start.isoformat(), "end": window.end.isoformat(), "rrule": window.rrule}
            client.post("windows/", {"host": host["id"], "timezone": "UTC", **times})
        state_dir = self._folder / name
        self._stack.callback(_end_tasks, state_dir)
        self._start(
            "agent", "run", "--server", self._url, "--token", host["join_token"], f"--state-dir={state_dir}", *flags
        )
        return host

    def _book_sample(self, client: Client, host: Json, inputs: list[Json], epochs: int) -> Json:
        body = {"name": f"Sample, {epochs} epochs", "command": ["python", "train.py", str(epochs)], "inputs": inputs}
        return client.post("tasks/", body | {"host": host["id"], "workload": "sample", "work_units": epochs})

    def _start(self, *arguments: str) -> None:
        with (self._folder / "demo.log").open("ab") as log:
            process = subprocess.Popen([sys.executable, "-P", "-m", "gputide", *arguments], stdout=log, stderr=log)
        self._processes.append(process)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)

    def _wait(self, condition: Callable[[], object], seconds: float = _START_SECONDS) -> None:
        began = time.monotonic()
        while True:
            with suppress(Unreachable):
                if condition():
                    return
            waited = time.monotonic() - began
            if waited > seconds or any(process.poll() is not None for process in self._processes):
                last_lines = (self._folder / "demo.log").read_text(errors="replace").strip().splitlines()[-1:]
                raise GputideError(f"A part of the demo has stopped, or did not start. {''.join(last_lines)}")
            time.sleep(0.1 if waited < 5 else 1)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", _DEFAULT_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _has_gpus() -> bool:
    from gputide.agent.sampler import NoGpus, Sampler

    with suppress(NoGpus), closing(Sampler()) as sampler:
        return any(not gpu.fault for gpu in sampler.read(patient=True))
    return False


def _has_sandbox(folder: Path) -> bool:
    from gputide.agent.sandbox import NoSandbox, open_sandbox

    with suppress(NoSandbox):
        return bool(open_sandbox(folder))
    return False


def _end_tasks(state_dir: Path) -> None:
    """Supervisors outlive their agent by design, so they have to be told."""
    from gputide.agent.disk import AttemptFolder

    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
