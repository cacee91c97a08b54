"""Fixtures that run a task under a real supervisor, in each kind of isolation."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import inotify_simple
import msgspec
import psutil
import pytest

import gputide
from gputide.agent.state import state_files
from gputide.agent.supervisor import logfile
from tests.support import needs
from tests.support.waiting import until

SYSTEM_PYTHON = "/usr/bin/python3"


class TaskHost:
    """Runs one task under a real supervisor. `mode` is `sandbox`, `rootless` or `unconfined`."""

    def __init__(self, mode, public_dir):
        self.mode = mode
        self.public_dir = public_dir
        self.state_dir = public_dir / "state"
        self.state_dir.mkdir(mode=0o700)
        self.folder = state_files.AttemptFolder(self.state_dir / "attempt")
        self._python = sys.executable
        self._env = os.environ | {"AGENT_SECRET": "hunter2"}
        self.command_prefix = []
        if mode == "rootless":
            self._become_nobody()

    def _become_nobody(self):
        """Run the agent's part as nobody. The checkout may be for root alone, so copy what a supervisor imports."""
        if os.geteuid() != 0:
            pytest.skip("the plain sandbox tests already run without root")
        if not Path(f"{SYSTEM_PYTHON}.{sys.version_info.minor}").exists():
            pytest.skip(f"{SYSTEM_PYTHON} is not the version that the packages were built for")
        for package in (gputide, msgspec, psutil):
            shutil.copytree(Path(package.__file__).parent, self.public_dir / "packages" / package.__name__)
        shutil.copy(inotify_simple.__file__, self.public_dir / "packages")
        shutil.chown(self.state_dir, "nobody")
        self._env["PYTHONPATH"] = str(self.public_dir / "packages")
        self._python = SYSTEM_PYTHON
        self.command_prefix = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]

    def start(self, *command, **settings):
        """Start a task. `run_task.py` shows which settings there are."""
        settings_json = json.dumps(
            settings | {"command": command, "unconfined": self.mode == "unconfined"}, default=str
        )
        script = Path(__file__).with_name("run_task.py").read_bytes()
        starter = [*self.command_prefix, self._python, "-", self.state_dir, settings_json]
        subprocess.run(starter, input=script, check=True, cwd="/", env=self._env)

    def wait(self):
        until(lambda: not self.folder.is_supervised())
        return self.folder.read_status()

    def run(self, *command, **settings):
        """Run a task that must succeed, and return its log."""
        self.start(*command, **settings)
        status = self.wait()
        assert status.exit_code == 0, self.log
        return self.log

    def wait_for_log(self, text):
        until(lambda: text in self.log)

    def change_grant(self, number=2, **changes):
        stored = self.folder.read_grant()
        grant = msgspec.structs.replace(stored.grant, number=number, **changes)
        draft = self.folder.path / "next.json"
        state_files.write(draft, state_files.StoredGrant(grant, stored.booted_at))
        draft.chmod(0o644)
        draft.replace(self.folder.grant_file)

    @property
    def log(self):
        return logfile.read(self.folder.log, 0).data.decode()


def _task_host(mode):
    if mode != "unconfined":
        needs.sandbox()
    with tempfile.TemporaryDirectory(prefix="gputide-", dir="/var/tmp") as public_dir:
        Path(public_dir).chmod(0o755)
        host = TaskHost(mode, Path(public_dir))
        yield host
        host.folder.end()
        host.folder.remove()


@pytest.fixture(params=["sandbox", "rootless", "unconfined"])
def host(request):
    yield from _task_host(request.param)


@pytest.fixture(params=["sandbox", "rootless"])
def sandbox(request):
    yield from _task_host(request.param)


@pytest.fixture(params=["sandbox", "unconfined"])
def host_with_cgroups(request):
    needs.cgroups()
    yield from _task_host(request.param)
