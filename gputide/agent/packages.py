"""Installing a task's dependencies with uv, and running its set-up command, before its reservation starts.

Installing wheels by name runs nobody's code and contacts only the owner's index, so any task may have that. All else
(building from source, other addresses, a set-up command) is the borrower's own code, and gets no more network than the
task itself.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import certifi
from msgspec.structs import replace

from gputide.agent import clock, disk, logfile
from gputide.agent.caches import Caches
from gputide.agent.disk import AttemptFolder, HeldGrant
from gputide.agent.isolation import Isolation, Provisions
from gputide.core import requirements
from gputide.core.errors import InputError, shown
from gputide.core.protocol import Assignment, Grant
from gputide.core.requirements import Requirements
from gputide.core.units import describe_duration

MAX_SECONDS = 30 * 60
_MIN_MEMORY_MIB = 1024
_KEPT_LOG_BYTES = 64 * 1024
_POLL_SECONDS = 0.05
_PASSED_ON = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_CREATE = 'uv venv --quiet --relocatable --allow-existing --no-project --python "$1" "$VIRTUAL_ENV"'
_INSTALL_WHEELS = f'cd / && {_CREATE} && uv pip install --only-binary :all: --requirement "$TMPDIR/requirements.txt"'
_INSTALL_ANYTHING = f'{_CREATE} && uv pip install --index-strategy unsafe-best-match --requirement "$2"'


class SetupFailed(InputError):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def find_uv() -> Path | None:
    found = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    return Path(found).resolve() if found else None


@dataclass(frozen=True)
class Installer:
    isolation: Isolation
    caches: Caches
    uv: Path | None
    index: str | None

    def provide(self, folder: AttemptFolder, assignment: Assignment, check: Callable[[], None]) -> Provisions:
        """`check` is called while a step runs, and may raise to abandon it."""
        return _Preparation(self, folder, assignment, check).provide()


class _Preparation:
    def __init__(
        self, host: Installer, folder: AttemptFolder, assignment: Assignment, check: Callable[[], None]
    ) -> None:
        self._host, self._folder, self._assignment, self._check = host, folder, assignment, check
        self._own = folder.box / "packages"

    def provide(self) -> Provisions:
        assignment, host = self._assignment, self._host
        host.isolation.obtain(assignment, self._check)
        models = host.caches.entry(self._folder, assignment.user_id, "models")
        host.isolation.make_for_task(models)
        packages, notes = None, []
        if assignment.install:
            packages, note = self._packages()
            notes.append(note)
        if assignment.setup:
            if packages and packages != self._own:  # the command may install more, which must not reach the cache
                subprocess.run(["cp", "-a", f"{packages}/.", self._own], check=True)
                packages = self._own
            provisions = Provisions(packages, building=True, models=models)
            output = self._run("Its set-up command", ["sh", "-c", assignment.setup], provisions, assignment.env)
            notes.append(
                f"set-up printed:]\n{output.rstrip()}\n[gputide: set-up is done" if output else "set-up is done"
            )
        if notes and not assignment.network:
            notes.append("the task has no network, so well-known tools are told to work offline")
        return Provisions(packages, models=models, preamble="".join(f"[gputide: {note}]\n" for note in notes))

    def _packages(self) -> tuple[Path, str]:
        host, needs = self._host, requirements.find(self._folder.work)
        if needs is None:
            raise SetupFailed("There is no requirements.txt, and no dependency in a pyproject.toml, to install.")
        if needs.beyond_an_index and not self._assignment.network:
            raise SetupFailed(
                f"{needs.file_name} has {shown(needs.beyond_an_index[0])}, which is more than a package's name and "
                "version. That needs a task with a network (--network)."
            )
        key = ("packages", str(host.isolation.python), host.index or "", *needs.lines)
        from_wheels = host.caches.entry(self._folder, self._assignment.user_id, *key)
        from_anywhere = host.caches.entry(self._folder, self._assignment.user_id, "built with a network", *key)
        for cached in (from_wheels, from_anywhere) if self._assignment.network else (from_wheels,):
            if cached.exists():
                return cached, f"{needs.file_name} is installed already"
        cached = from_wheels if self._install(needs) else from_anywhere
        if needs.use_the_folder:
            return self._own, f"installed {needs.file_name}"
        with suppress(OSError):  # another task of this user has just built the same
            self._own.rename(cached)
        host.isolation.make_for_task(self._own)
        host.caches.trim(at_once=True)
        return cached, f"installed {needs.file_name}"

    def _install(self, needs: Requirements) -> bool:
        """Return whether wheels from the index were enough."""
        host, box = self._host, self._folder.box
        if host.uv is None:
            raise OSError("this host installs no packages")
        try:
            (box / "bin/uv").hardlink_to(host.uv)
        except OSError:
            shutil.copy(host.uv, box / "bin/uv")
        listed = box / "tmp/requirements.txt"
        listed.write_text("\n".join(needs.lines))
        listed.chmod(0o644)
        env = {"UV_NO_CONFIG": "1", "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "1"}
        env |= {"UV_DEFAULT_INDEX": host.index} if host.index else {}
        step, arguments = f"Installing {needs.file_name}", ["sh", str(host.isolation.python), needs.file_name]
        if not needs.beyond_an_index:
            try:
                trusted = Provisions(self._own, building=True, runs_only_uv=True)
                self._run(
                    step,
                    ["sh", "-c", _INSTALL_WHEELS, *arguments],
                    trusted,
                    env | self._owners_connection() | {"PYTHONPATH": ""},
                )
                return True
            except SetupFailed as failure:
                if not self._assignment.network:
                    hint = "Without --network, only wheels from the host's package index are installed."
                    raise SetupFailed(f"{failure} {hint}", failure.log) from None
        provisions = Provisions(self._own, building=True)
        self._run(step, ["sh", "-c", _INSTALL_ANYTHING, *arguments], provisions, self._assignment.env | env)
        return False

    def _owners_connection(self) -> dict[str, str]:
        """The agent's proxy and private authority, which uv needs to reach the index."""
        env = {name: value for name, value in os.environ.items() if name.upper() in _PASSED_ON}
        if private := os.environ.get("SSL_CERT_FILE"):
            bundle = self._folder.box / "bin/authorities.pem"
            bundle.write_bytes(b"\n".join(Path(path).read_bytes() for path in (certifi.where(), private)))
            bundle.chmod(0o644)
            env["SSL_CERT_FILE"] = f"{self._host.isolation.place(self._folder, 'bin')}/{bundle.name}"
        return env

    def _run(self, step: str, command: list[str], provisions: Provisions, env: Mapping[str, str]) -> str:
        """Run one step as a task is run, with no GPU, and return the end of what it printed."""
        job, end = self._folder.preparation(), clock.uptime() + MAX_SECONDS
        job.log.mkdir(parents=True)
        disk.write(job.grant_file, HeldGrant(Grant(1, [], end, MAX_SECONDS, 0, end, end), 0), durable=False)
        memory_mib = max(self._assignment.memory_mib, _MIN_MEMORY_MIB)
        assignment = replace(self._assignment, command=command, env=dict(env), memory_mib=memory_mib)
        supervisor = self._host.isolation.start(job, assignment, [], provisions)
        try:
            while supervisor.poll() is None:
                self._check()
                time.sleep(_POLL_SECONDS)
            status, output = job.status(), logfile.tail(job.log, _KEPT_LOG_BYTES)
        finally:
            job.abort()
            supervisor.wait()
            job.remove()
        if status.lost or status.ended_at is None:
            raise OSError(status.error or "it was interrupted")
        if status.stopped:
            raise SetupFailed(f"{step} took more than {describe_duration(MAX_SECONDS)}.", output)
        if status.exit_code:
            raise SetupFailed(f"{step} failed with code {status.exit_code}. The log has its output.", output)
        return output
