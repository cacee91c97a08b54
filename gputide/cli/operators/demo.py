"""`gputide demo`: the real server and real agents, in a folder that is deleted afterwards."""

import getpass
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
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import click
from tzlocal import get_localzone_name

from gputide.cli.operators.server import django_ready
from gputide.client import Client, Json
from gputide.core.errors import GputideError
from gputide.core.http import Unreachable
from gputide.core.weekly import parse_weekly

_EXAMPLE = Path(__file__).with_name("example")
_DEFAULT_PORT = 8000
_START_SECONDS = 90
_MAX_SAMPLES = 200
_BANNER = "This is a demo. Its people are made up, and its past runs, on which predictions rest, are generated."
_NIGHTS = "Mon-Sun 19:00-08:00; Sat-Sun"
_YOURS = "workstation"
_SIMULATED = {"lab-server": ("4xA100", "always"), "night-owl": ("4xRTX 4090", _NIGHTS), "titan": ("2xH100", _NIGHTS)}


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help=f"[default: {_DEFAULT_PORT}, or any free one]")
def demo(port: int | None) -> None:
    """Try gputide: a server, four hosts, running tasks and a week of plans. Ctrl-C deletes it all.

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
        self._url, self._zone = f"http://127.0.0.1:{port}", get_localzone_name() or "UTC"
        self._processes: list[subprocess.Popen] = []

    def run(self) -> None:
        # Whatever deployment this shell is set up for, the demo must not touch it.
        for name in [name for name in os.environ if name.startswith("GPUTIDE_")]:
            del os.environ[name]
        os.environ["GPUTIDE_DATA_DIR"] = str(self._folder / "server")
        os.environ.update(GPUTIDE_BANNER=_BANNER, GPUTIDE_FAIR_SHARE_PERCENT="100", GPUTIDE_TIME_ZONE=self._zone)
        password = secrets.token_hex(6)
        with django_ready():
            from reservations.demo import lab
            from reservations.services.people import tokens
            from workers.web import claim_address

            claim_address("127.0.0.1", self._port)
            _, token = tokens.make(lab.add_people(password), "demo")
        self._start("server", "--port", str(self._port))
        client = Client(self._url, token)
        has_gpus, has_sandbox = _has_gpus(), _has_sandbox(self._folder)
        self._wait(lambda: client.get("me/"))

        flags = [] if has_sandbox else ["--unconfined"]
        click.echo("Starting four hosts, and making up two weeks of their past.")
        yours = self._add_host(
            client, _YOURS, "always", flags + ([] if has_gpus else ["--simulate-gpus", "2xRTX 4090"])
        )
        for name, (gpus, hours) in _SIMULATED.items():
            self._add_host(client, name, hours, [*flags, "--simulate-gpus", gpus])
        if (account := getpass.getuser()) != "root":
            client.patch(f"hosts/{yours['id']}/", {"holds": True, "accounts": {"demo": account}})
        self._wait(lambda: all(host["status"] == "online" for host in client.each("hosts/")))
        lab.furnish(_EXAMPLE / "train.py", datetime.now(UTC), kept_free=_YOURS)
        inputs = [{"upload": client.upload(_EXAMPLE / "train.py")["id"], "path": "train.py"}]
        sample = self._book_sample(client, inputs, epochs=60)
        self._wait(lambda: client.get(f"tasks/{sample['id']}/")["started_at"])

        project = shutil.copytree(_EXAMPLE, self._folder / "project")
        click.echo(self._welcome(password, token, project, yours, has_gpus=has_gpus, has_sandbox=has_sandbox))
        for _ in range(_MAX_SAMPLES):
            self._wait(partial(_has_ended, client, sample), seconds=float("inf"))
            sample = self._book_sample(client, inputs, epochs=random.randint(100, 900))
        self._wait(lambda: False, seconds=float("inf"))

    def _welcome(
        self, password: str, token: str, project: Path, host: Json, *, has_gpus: bool, has_sandbox: bool
    ) -> str:
        program = Path(sys.executable).with_name("gputide")
        gputide = shlex.join([str(program)] if program.exists() else [sys.executable, "-m", "gputide"])
        return "\n".join(
            [
                f"\nThe demo is at {self._url}. Sign in as demo, with the password {password}\n",
                "The host 'workstation' has this machine's real GPUs. The others' are simulated."
                if has_gpus
                else "This machine has no NVIDIA GPU, so the GPUs are simulated. Tasks are real processes.",
                "Tasks run in a bubblewrap sandbox."
                if has_sandbox
                else "No sandbox can start here, so tasks are UNCONFINED: they run as you. Install bubblewrap for one.",
                "Its past is generated. Sample tasks really run now. To run one of your own, in another terminal:\n",
                f"  cd {shlex.quote(str(project))} && GPUTIDE_URL={self._url} GPUTIDE_TOKEN={token} "
                f"{gputide} run --host {host['name']} -- python train.py\n",
                "Ctrl-C stops the demo and deletes its data.",
            ]
        )

    def _add_host(self, client: Client, name: str, hours: str, flags: list[str]) -> Json:
        host = client.post("hosts/", {"name": name})
        for window in parse_weekly(hours, date.today()):
            times = {"start": window.start.isoformat(), "end": window.end.isoformat(), "rrule": window.rrule}
            client.post("windows/", {"host": host["id"], "timezone": self._zone, **times})
        state_dir = self._folder / name
        self._stack.callback(_end_tasks, state_dir)
        self._start(
            "agent", "run", "--server", self._url, "--token", host["join_token"], f"--state-dir={state_dir}", *flags
        )
        return host

    def _book_sample(self, client: Client, inputs: list[Json], epochs: int) -> Json:
        command = ["python", "train.py", "--epochs", str(epochs)]
        body = {"name": f"Sample, {epochs} epochs", "command": command, "inputs": inputs, "memory_mib": 256}
        return client.post("tasks/", body | {"host": "lab-server"})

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


def _has_ended(client: Client, task: Json) -> bool:
    return bool(client.get(f"tasks/{task['id']}/")["final"])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", _DEFAULT_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _has_gpus() -> bool:
    from gputide.agent.gpus.sampler import NoGpus, Sampler

    with suppress(NoGpus), closing(Sampler()) as sampler:
        return any(not gpu.fault for gpu in sampler.read(patient=True))
    return False


def _has_sandbox(folder: Path) -> bool:
    from gputide.agent.environment.sandbox import NoSandbox, open_sandbox

    with suppress(NoSandbox):
        return bool(open_sandbox(folder))
    return False


def _end_tasks(state_dir: Path) -> None:
    """Supervisors outlive their agent by design, so they have to be told."""
    from gputide.agent.state.state_files import AttemptFolder

    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
