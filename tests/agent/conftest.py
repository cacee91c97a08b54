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


class Bench:
    """Runs tasks under a real supervisor."""

    def __init__(self, mode, public):
        self.mode, self.public = mode, public
        self.state_dir = public / "state"
        self.state_dir.mkdir(mode=0o700)
        self.folder = state_files.AttemptFolder(self.state_dir / "attempt")
        self._python, self._env, self.wrapper = sys.executable, os.environ | {"AGENT_SECRET": "hunter2"}, []
        if mode == "rootless":
            self._become_nobody()

    def _become_nobody(self):
        """The checkout and its Python may be root's alone, so copy what a supervisor imports."""
        if os.geteuid() != 0:
            pytest.skip("the plain sandbox tests already run without root")
        if not Path(f"{SYSTEM_PYTHON}.{sys.version_info.minor}").exists():
            pytest.skip(f"{SYSTEM_PYTHON} is not the version that the packages were built for")
        for package in (gputide, msgspec, psutil):
            shutil.copytree(Path(package.__file__).parent, self.public / "packages" / package.__name__)
        shutil.copy(inotify_simple.__file__, self.public / "packages")
        shutil.chown(self.state_dir, "nobody")
        self._env["PYTHONPATH"] = str(self.public / "packages")
        self._python, self.wrapper = SYSTEM_PYTHON, ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]

    def start(self, *command, **spec):
        spec = json.dumps(spec | {"command": command, "unconfined": self.mode == "unconfined"}, default=str)
        script = Path(__file__).with_name("run_task.py").read_bytes()
        command = [*self.wrapper, self._python, "-", self.state_dir, spec]
        subprocess.run(command, input=script, check=True, cwd="/", env=self._env)

    def wait(self):
        until(lambda: not self.folder.is_supervised())
        return self.folder.status()

    def run(self, *command, **spec):
        self.start(*command, **spec)
        assert self.wait().exit_code == 0, self.log
        return self.log

    def await_log(self, text):
        until(lambda: text in self.log)

    def regrant(self, number=2, **changes):
        held = self.folder.grant()
        grant = msgspec.structs.replace(held.grant, number=number, **changes)
        draft = self.folder.path / "next.json"
        state_files.write(draft, state_files.HeldGrant(grant, held.booted_at))
        draft.chmod(0o644)
        draft.replace(self.folder.grant_file)

    @property
    def log(self):
        return logfile.read(self.folder.log, 0)[1].decode()


def _bench(mode):
    if mode != "unconfined":
        needs.sandbox()
    with tempfile.TemporaryDirectory(prefix="gputide-", dir="/var/tmp") as public:
        Path(public).chmod(0o755)
        bench = Bench(mode, Path(public))
        yield bench
        bench.folder.end()
        bench.folder.remove()


@pytest.fixture(params=["sandbox", "rootless", "unconfined"])
def bench(request):
    yield from _bench(request.param)


@pytest.fixture(params=["sandbox", "rootless"])
def sandbox(request):
    yield from _bench(request.param)


@pytest.fixture(params=["sandbox", "unconfined"])
def limited(request):
    needs.cgroups()
    yield from _bench(request.param)
