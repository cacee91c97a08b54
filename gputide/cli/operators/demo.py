"""`gputide demo`, which runs the real server and real agents in a folder that is deleted afterwards."""

import getpass
import math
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
from pathlib import Path
from typing import NamedTuple

import click
from tzlocal import get_localzone_name

from gputide.cli.operators.django_setup import django_ready
from gputide.client import Client, Json, Rejected, Unreachable
from gputide.core.errors import GputideError
from gputide.core.weekly import parse_weekly

_EXAMPLE_FOLDER = Path(__file__).with_name("example")
_EXAMPLE_SCRIPT = _EXAMPLE_FOLDER / "train.py"
_BANNER = "This is a demo. Its people are made up, and its past runs, on which predictions rest, are generated."
_DEFAULT_PORT = 8000
_MAX_SAMPLE_TASKS = 200
_START_TIMEOUT_SECONDS = 90
# A wait checks its condition often at first, and less often once it has lasted for a while.
_QUICK_POLL_SECONDS = 0.1
_SLOW_POLL_SECONDS = 1
_SLOW_POLL_AFTER_SECONDS = 5


class _DemoHost(NamedTuple):
    name: str
    lent_hours: str
    simulated_gpus: str


_NIGHTS_AND_WEEKENDS = "Mon-Sun 19:00-08:00; Sat-Sun"
# The workstation is kept free for the user's own tasks. It has this machine's real GPUs, if there are any.
_WORKSTATION = _DemoHost("workstation", "always", "2xRTX 4090")
_SAMPLE_HOST = _DemoHost("lab-server", "always", "4xA100")
_SIMULATED_HOSTS = (
    _SAMPLE_HOST,
    _DemoHost("night-owl", _NIGHTS_AND_WEEKENDS, "4xRTX 4090"),
    _DemoHost("titan", _NIGHTS_AND_WEEKENDS, "2xH100"),
)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help=f"[default: {_DEFAULT_PORT}, or any free one]")
def demo(port: int | None) -> None:
    """Try gputide on this machine.

    This starts a server and four hosts, with running tasks and a week of plans. Ctrl-C deletes it all.

    \b
    Example:
      gputide demo --port 8080
    """
    # Treat SIGTERM like Ctrl-C, so that both clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gputide-demo-"))
        Demo(Path(folder).resolve(), port or _find_free_port(), cleanup).run()


class Demo:
    """The demo's server and agents. Each process that it starts is ended when `cleanup` is closed."""

    def __init__(self, folder: Path, port: int, cleanup: ExitStack) -> None:
        self._folder = folder
        self._log_path = folder / "demo.log"
        self._port = port
        self._url = f"http://127.0.0.1:{port}"
        self._zone = get_localzone_name() or "UTC"
        self._cleanup = cleanup
        self._essential_processes: list[subprocess.Popen] = []
        """The server comes first."""

    def run(self) -> None:
        self._replace_settings()
        password = secrets.token_hex(6)
        token = self._create_site(password)
        self._start_gputide(["server", "--port", str(self._port)])
        client = Client(self._url, token)
        has_gpus = _has_gpus()
        has_sandbox = _has_sandbox(self._folder)
        self._wait_until(lambda: client.get("me/"))

        click.echo("Starting four hosts, and making up two weeks of their past.")
        self._start_hosts(client, has_gpus=has_gpus, has_sandbox=has_sandbox)
        _generate_past_and_plans()
        script_id = client.upload(_EXAMPLE_SCRIPT)["id"]
        first_task_id = _book_sample_task(client, script_id, epochs=60)
        self._wait_until(lambda: client.task(first_task_id)["started_at"])

        project = shutil.copytree(_EXAMPLE_FOLDER, self._folder / "project")
        self._print_welcome(password, token, project, has_gpus=has_gpus, has_sandbox=has_sandbox)
        # From here on, the visitor may remove hosts. That ends their agents, and may leave no place for a sample task.
        self._essential_processes = self._essential_processes[:1]
        with suppress(Rejected):
            self._keep_a_sample_task_running(client, script_id, first_task_id)
        self._wait_for_ever()

    def _replace_settings(self) -> None:
        """Set the demo's own environment variables, so that it cannot touch a real site that this shell is set for."""
        for name in list(os.environ):
            if name.startswith("GPUTIDE_"):
                del os.environ[name]
        os.environ["GPUTIDE_DATA_DIR"] = str(self._folder / "server")
        os.environ["GPUTIDE_BANNER"] = _BANNER
        os.environ["GPUTIDE_FAIR_SHARE_PERCENT"] = "100"
        os.environ["GPUTIDE_TIME_ZONE"] = self._zone

    def _create_site(self, password: str) -> str:
        """Create the database and the demo's people, and return an API token of the user `demo`."""
        with django_ready():
            from reservations.demo import lab
            from reservations.services.people import tokens
            from workers.web import claim_address

            claim_address("127.0.0.1", self._port)
            user = lab.add_people(password)
            _, token = tokens.make(user, "demo")
        return token

    def _start_hosts(self, client: Client, *, has_gpus: bool, has_sandbox: bool) -> None:
        workstation = self._start_host(client, _WORKSTATION, simulate_gpus=not has_gpus, has_sandbox=has_sandbox)
        for demo_host in _SIMULATED_HOSTS:
            self._start_host(client, demo_host, simulate_gpus=True, has_sandbox=has_sandbox)
        unix_account = getpass.getuser()
        if unix_account != "root":
            client.patch(f"hosts/{workstation['id']}/", {"holds": True, "accounts": {"demo": unix_account}})
        self._wait_until(lambda: all(host["status"] == "online" for host in client.each("hosts/")))

    def _start_host(self, client: Client, demo_host: _DemoHost, *, simulate_gpus: bool, has_sandbox: bool) -> Json:
        """Add a host with its windows, start its agent, and return the host as the API has it."""
        host = client.post("hosts/", {"name": demo_host.name})
        for window in parse_weekly(demo_host.lent_hours, date.today()):
            times = {"start": window.start.isoformat(), "end": window.end.isoformat(), "rrule": window.rrule}
            client.post("windows/", {"host": host["id"], "timezone": self._zone, **times})

        state_dir = self._folder / demo_host.name
        arguments = ["agent", "run", "--server", self._url, "--token", host["join_token"], f"--state-dir={state_dir}"]
        if not has_sandbox:
            arguments.append("--unconfined")
        if simulate_gpus:
            arguments += ["--simulate-gpus", demo_host.simulated_gpus]
        self._cleanup.callback(_end_tasks, state_dir)
        self._start_gputide(arguments)
        return host

    def _print_welcome(self, password: str, token: str, project: Path, *, has_gpus: bool, has_sandbox: bool) -> None:
        lines = ["", f"The demo is at {self._url}. Sign in as demo, with the password {password}", ""]
        if has_gpus:
            lines.append("The host 'workstation' has this machine's real GPUs. The others' are simulated.")
        else:
            lines.append("This machine has no NVIDIA GPU, so the GPUs are simulated. Tasks are real processes.")
        if has_sandbox:
            lines.append("Tasks run in a bubblewrap sandbox.")
        else:
            lines.append(
                "No sandbox can start here, so tasks are UNCONFINED: they run as you. Install bubblewrap for one."
            )
        variables = f"GPUTIDE_URL={self._url} GPUTIDE_TOKEN={token}"
        command = f"{_gputide_command()} run --host {_WORKSTATION.name} -- python train.py"
        lines += [
            "Its past is generated. Sample tasks really run now. To run one of your own, in another terminal:",
            "",
            f"  cd {shlex.quote(str(project))} && {variables} {command}",
            "",
            "Ctrl-C stops the demo and deletes its data.",
        ]
        click.echo("\n".join(lines))

    def _keep_a_sample_task_running(self, client: Client, script_id: str, running_task_id: str) -> None:
        for _ in range(_MAX_SAMPLE_TASKS):
            self._wait_until_final(client, running_task_id)
            running_task_id = _book_sample_task(client, script_id, epochs=random.randint(100, 900))

    def _start_gputide(self, arguments: list[str]) -> None:
        with self._log_path.open("ab") as log:
            process = subprocess.Popen([sys.executable, "-P", "-m", "gputide", *arguments], stdout=log, stderr=log)
        self._essential_processes.append(process)
        # Callbacks run in reverse order, so the process is terminated first and then waited for.
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)

    def _wait_until_final(self, client: Client, task_id: str) -> None:
        self._wait_until(lambda: client.task(task_id)["final"], timeout_seconds=math.inf)

    def _wait_for_ever(self) -> None:
        self._wait_until(lambda: False, timeout_seconds=math.inf)

    def _wait_until(self, condition: Callable[[], object], timeout_seconds: float = _START_TIMEOUT_SECONDS) -> None:
        """Wait for a condition. Raise an error if the time runs out, or if an essential process has exited."""
        started_at = time.monotonic()
        while True:
            with suppress(Unreachable):
                if condition():
                    return
            waited_seconds = time.monotonic() - started_at
            has_any_exited = any(process.poll() is not None for process in self._essential_processes)
            if waited_seconds > timeout_seconds or has_any_exited:
                raise GputideError(f"A part of the demo has stopped, or did not start. {self._last_log_line()}")
            time.sleep(_QUICK_POLL_SECONDS if waited_seconds < _SLOW_POLL_AFTER_SECONDS else _SLOW_POLL_SECONDS)

    def _last_log_line(self) -> str:
        lines = self._log_path.read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""


def _generate_past_and_plans() -> None:
    from reservations.demo import lab

    lab.furnish(_EXAMPLE_SCRIPT, datetime.now(UTC), kept_free=_WORKSTATION.name)


def _book_sample_task(client: Client, script_id: str, *, epochs: int) -> str:
    """Book a run of the example script, whose upload has this id, and return the task's id."""
    task = client.submit(
        ["python", "train.py", "--epochs", str(epochs)],
        name=f"Sample, {epochs} epochs",
        inputs=[{"upload": script_id, "path": "train.py"}],
        memory_mib=256,
        host=_SAMPLE_HOST.name,
    )
    return task["id"]


def _gputide_command() -> str:
    """Return the command that starts this installation of gputide from any shell."""
    program = Path(sys.executable).with_name("gputide")
    if program.exists():
        return shlex.quote(str(program))
    return shlex.join([sys.executable, "-m", "gputide"])


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", _DEFAULT_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _has_gpus() -> bool:
    from gputide.agent.gpus.sampler import NoGpus, Sampler

    try:
        with closing(Sampler()) as sampler:
            return any(not gpu.fault for gpu in sampler.read(patient=True))
    except NoGpus:
        return False


def _has_sandbox(folder: Path) -> bool:
    from gputide.agent.environment.sandbox import NoSandbox, open_sandbox

    try:
        return bool(open_sandbox(folder))
    except NoSandbox:
        return False


def _end_tasks(state_dir: Path) -> None:
    """End a host's tasks. Their supervisors outlive the agent by design, so ending the agent is not enough."""
    from gputide.agent.state.state_files import AttemptFolder

    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
