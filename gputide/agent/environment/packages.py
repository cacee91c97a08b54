"""Installing a task's dependencies with uv, and running its set-up command, before its reservation starts.

Installing wheels by name runs nobody's code and contacts only the owner's index, so any task may have that. So
may it have a public model's weights, which the hub's own tool fetches by name. All else (building from source, other
addresses, a set-up command) is the borrower's own code, and gets no more network than the task itself.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import certifi
import httpx
from msgspec.structs import replace

from gputide.agent.environment import probe_scripts, torch_builds
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.isolation import Isolation, Provisions
from gputide.agent.environment.torch_builds import TorchBuild
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import crashes, logfile
from gputide.core import requirements
from gputide.core.errors import InputError, shown
from gputide.core.protocol import Assignment, GpuReport
from gputide.core.requirements import Requirements
from gputide.core.units import describe_duration

MAX_SECONDS = 30 * 60
_MIN_MEMORY_MIB = 1024
_KEPT_LOG_BYTES = 64 * 1024
_POLL_SECONDS = 0.05
_PASSED_ON = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
# $1 is the Python, and $2 the folder of tools. The project is not installed, so it is imported from where it lies,
# after everything else: its src/logging.py must not hide the standard library's.
_CREATE = """uv venv --quiet --relocatable --allow-existing --no-project --python "$1" $3 "$VIRTUAL_ENV" &&
cp "$2/gputide.pth" "$VIRTUAL_ENV"/lib/*/site-packages/"""
_PROJECT_PATH = "import os, sys; top = os.getenv('GPUTIDE_FOLDER'); sys.path += [top, top + '/src'] if top else []\n"
_LISTS = '--requirement "$2/requirements.txt" --constraint "$2/constraints.txt"'
_INSTALL_WHEELS = f"cd / && {_CREATE} && uv pip install --only-binary :all: {_LISTS}"
_INSTALL_ANYTHING = f"{_CREATE} && uv pip install --index-strategy unsafe-best-match"
_TORCH_CONSTRAINT = '--constraint "$2/torch.txt"'
# No pickled weights and no code. A model is marked once it is whole, so a host that has it needs no hub.
_FETCH_MODEL = """cd / && test -e "$HF_HOME/fetched/$3/.whole" || {
uv tool run --quiet --no-build --python "$1" --from 'huggingface-hub>=1,<3' hf download --quiet "$3" \\
--include '*.safetensors' --include '*.json' --include '*.txt' --include '*.model' &&
mkdir -p "$HF_HOME/fetched/$3/.whole"; }"""
_HUB_SETTINGS = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_UV = {"UV_NO_CONFIG": "1", "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "1"}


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
    torch_build: str

    def provide(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        gpus: Sequence[GpuReport],
        datasets: Mapping[str, Path],
        check: Callable[[], None],
    ) -> Provisions:
        """`gpus` are all of the host's. `check` is called while a step runs, and may raise to abandon it."""
        builds = torch_builds.choose(gpus, self.torch_build, has_own_index=bool(self.index))
        return _Preparation(self, folder, assignment, builds, check).provide(datasets)


class _Preparation:
    def __init__(
        self,
        host: Installer,
        folder: AttemptFolder,
        assignment: Assignment,
        builds: list[TorchBuild],
        check: Callable[[], None],
    ) -> None:
        self._host, self._folder, self._assignment, self._check = host, folder, assignment, check
        self._builds = builds
        self._own = folder.box / "packages"

    def provide(self, datasets: Mapping[str, Path]) -> Provisions:
        assignment, host = self._assignment, self._host
        host.isolation.obtain(assignment, self._check)
        models = host.caches.entry(self._folder, assignment.user_id, "models")
        host.isolation.make_for_task(models)
        self._check()  # which takes the models' size before anything adds to it
        packages, preamble = None, []
        for name in assignment.hub_models:  # first, while nothing of the borrower's has run in the box
            self._fetch_model(name, models)
        if assignment.install:
            packages, notes = self._packages()
            preamble += [f"[gputide: {note}]\n" for note in notes]
        if assignment.setup:
            packages = self._environment_for_setup(packages)
            provisions = Provisions(packages, building=True, models=models, datasets=datasets)
            command, env = ["sh", "-c", assignment.setup], self._uv_for_borrower() if packages else assignment.env
            if output := self._run("Its set-up command", command, provisions, env).rstrip():
                preamble.append(f"{output}\n")
            preamble.append("[gputide: set-up is done]\n")
        if preamble and not assignment.network:
            preamble.append("[gputide: the task has no network, so well-known tools are told to work offline]\n")
        return Provisions(packages, models=models, preamble="".join(preamble), datasets=datasets)

    def _fetch_model(self, name: str, models: Path) -> None:
        command = ["sh", "-c", _FETCH_MODEL, *self._lay_out_tools(), name]
        hub = {name: os.environ[name] for name in _HUB_SETTINGS if name in os.environ}
        hub |= {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        trusted = Provisions(models=models, is_trusted=True)
        self._run(f"Fetching the model {name}", command, trusted, _UV | self._owners_connection() | hub)

    def _environment_for_setup(self, packages: Path | None) -> Path | None:
        """One of the task's own, so that what the command installs does not reach the cache."""
        if self._assignment.image or self._host.uv is None:
            return None
        arguments = self._lay_out_tools()
        if packages is None:
            create = ["sh", "-c", _CREATE, *arguments, "--system-site-packages"]
            self._run("Making its environment", create, Provisions(self._own, building=True), _UV)
        elif packages != self._own:
            subprocess.run(["cp", "-a", f"{packages}/.", self._own], check=True)
        return self._own

    def _packages(self) -> tuple[Path, list[str]]:
        """Return the environment, and what the log is to say about it."""
        needs, notes = self._requirements()
        self._builds = torch_builds.for_project(self._builds, needs)
        from_wheels = self._cache_entry(needs, "wheels")
        from_anywhere = self._cache_entry(needs, "anywhere")
        for cached in (from_wheels, from_anywhere) if self._assignment.network else (from_wheels,):
            if cached.exists():
                return cached, [f"{needs.file_name} is installed already", *notes, *self._notes_on_torch(cached)]
        cached = from_wheels if self._install(needs) else from_anywhere
        notes = [f"installed {needs.file_name}", *notes, *self._notes_on_torch(self._own)]
        if needs.use_the_folder:
            return self._own, notes
        with suppress(OSError):  # another task of this user has just built the same
            self._own.rename(cached)
        self._host.isolation.make_for_task(self._own)
        self._host.caches.trim()
        return cached, notes

    def _requirements(self) -> tuple[Requirements, list[str]]:
        given = tuple(self._assignment.requirements)
        needs = Requirements("the template's software", given) if given else requirements.find(self._folder.work)
        if needs is None:
            raise SetupFailed("There is no requirements.txt, and no dependency in a pyproject.toml, to install.")
        if self._assignment.network:
            return needs, []
        if needs.beyond_an_index:
            raise SetupFailed(
                f"{needs.file_name} has {shown(needs.beyond_an_index[0])}, which is more than a package's name and "
                "version. That needs a task with a network (--network)."
            )
        if needs.sources:
            by_name = Requirements(needs.file_name, needs.lines, needs.constraints)
            return by_name, ["the indexes in [tool.uv] need --network, so the host's own index was used"]
        return needs, []

    def _cache_entry(self, needs: Requirements, origin: str) -> Path:
        host = self._host
        key = [origin, str(host.isolation.python), host.index or "", *needs.lines, "--constraint", *needs.constraints]
        if needs.sources:
            key.append(repr(needs.sources))
        if self._builds != [torch_builds.ANY]:
            key.append(repr(self._builds))
        return host.caches.entry(self._folder, self._assignment.user_id, "packages", *key)

    def _notes_on_torch(self, environment: Path) -> list[str]:
        installed = next(environment.glob("lib/*/site-packages/torch-*.dist-info"), None)
        if installed is None or self._builds == [torch_builds.ANY]:
            return []
        version = installed.stem.removeprefix("torch-")
        return [f"PyTorch is {version}, and {self._what_torch_must_be()}"]

    def _what_torch_must_be(self) -> str:
        suitable = [str(build) for build in self._builds if build != torch_builds.ANY]
        return f"this host's driver and cards call for {', or '.join(suitable)}"

    def _install(self, needs: Requirements) -> bool:
        """Return whether wheels from the index were enough."""
        if not (needs.beyond_an_index or needs.sources):
            trusted = Provisions(self._own, building=True, is_trusted=True)
            env = _UV | self._owners_connection() | {"GPUTIDE_FOLDER": ""}
            try:
                self._install_with_a_suitable_torch(needs, _INSTALL_WHEELS, trusted, env)
                return True
            except SetupFailed as failure:
                if not self._assignment.network:
                    hint = "Without --network, only wheels from the host's package index are installed."
                    raise SetupFailed(f"{failure} {hint}", failure.log) from None
        # Paths in a project's own file are relative to it, and only there does uv find its sources.
        lists = f"--requirement {needs.file_name}" if needs.use_the_folder or needs.sources else _LISTS
        env = self._uv_for_borrower(with_index=not needs.replace_the_default_index)
        own = Provisions(self._own, building=True)
        self._install_with_a_suitable_torch(needs, f"{_INSTALL_ANYTHING} {lists}", own, env)
        return False

    def _install_with_a_suitable_torch(
        self, needs: Requirements, script: str, provisions: Provisions, env: dict[str, str]
    ) -> None:
        for build in self._builds:
            arguments = self._lay_out_tools(needs, build)
            command = ["sh", "-c", f"{script} {_TORCH_CONSTRAINT}" if build.older_than else script, *arguments]
            backend = {"UV_TORCH_BACKEND": build.backend} if build.backend else {}
            try:
                self._run(f"Installing {needs.file_name}", command, provisions, backend | env)
                return
            except SetupFailed as error:
                failure = error
        if self._builds != [torch_builds.ANY] and "torch" in failure.log:
            raise SetupFailed(f"{failure} For PyTorch, {self._what_torch_must_be()}.", failure.log)
        raise failure

    def _lay_out_tools(self, needs: Requirements | None = None, build: TorchBuild = torch_builds.ANY) -> list[str]:
        """In `bin`, which a task cannot write, so no link of its making lies there. Return the scripts' arguments."""
        host, tools = self._host, self._folder.box / "bin"
        if host.uv is None:
            raise OSError("this host installs no packages")
        if not (tools / "uv").exists():
            try:
                (tools / "uv").hardlink_to(host.uv)
            except OSError:
                shutil.copy(host.uv, tools / "uv")
        files = {"pip": '#!/bin/sh\nexec uv pip "$@"\n', "gputide.pth": _PROJECT_PATH}
        if needs:
            files |= {"requirements.txt": "\n".join(needs.lines), "constraints.txt": "\n".join(needs.constraints)}
        if build.older_than:
            files["torch.txt"] = f"torch<{build.older_than}"
        for name, text in files.items():
            (tools / name).write_text(text)
            (tools / name).chmod(0o755)
        return ["sh", str(host.isolation.python), host.isolation.place(self._folder, "bin")]

    def _uv_for_borrower(self, *, with_index: bool = True) -> dict[str, str]:
        """Their own code runs here, so it gets the index's address without the owner's password.

        That variable would override an index that the project names, so it can be left out.
        """
        env = dict(_UV)
        if self._host.index and with_index:
            env["UV_DEFAULT_INDEX"] = str(httpx.URL(self._host.index).copy_with(userinfo=b""))
        return env | self._assignment.env

    def _owners_connection(self) -> dict[str, str]:
        """The owner's index, with the proxy and the private authority that uv needs to reach it."""
        env = {name: value for name, value in os.environ.items() if name.upper() in _PASSED_ON}
        env |= {"UV_DEFAULT_INDEX": self._host.index} if self._host.index else {}
        if private := os.environ.get("SSL_CERT_FILE"):
            bundle = self._folder.box / "bin/authorities.pem"
            bundle.write_bytes(b"\n".join(Path(path).read_bytes() for path in (certifi.where(), private)))
            bundle.chmod(0o644)
            env["SSL_CERT_FILE"] = f"{self._host.isolation.place(self._folder, 'bin')}/{bundle.name}"
        return env

    def _run(self, step: str, command: list[str], provisions: Provisions, env: Mapping[str, str]) -> str:
        """Run one step as a task is run, with no GPU, and return the end of what it printed."""
        job = self._folder.preparation()
        job.log.mkdir(parents=True)
        end = probe_scripts.grant_own_time(job, MAX_SECONDS)
        memory_mib = max(self._assignment.memory_mib, _MIN_MEMORY_MIB)
        assignment = replace(self._assignment, command=command, env=dict(env), memory_mib=memory_mib)
        # A variable can load code, so no secret of the borrower's reaches a step that has the host's own network.
        secrets = {} if provisions.is_trusted else assignment.secrets
        assignment = replace(assignment, signal="", snapshot_seconds=None, secrets=secrets)
        supervisor = self._host.isolation.start(job, assignment, [], provisions)
        try:
            while supervisor.poll() is None:
                self._check()
                time.sleep(_POLL_SECONDS)
            self._check()
            status, output = job.status(), logfile.tail(job.log, _KEPT_LOG_BYTES)
            if status.ended_at is None and (traceback := crashes.traceback_of(job)):
                raise crashes.SupervisorCrashed(traceback)
        finally:
            job.abort()
            supervisor.wait()
            job.remove()
        if status.lost or status.ended_at is None or (status.stopped and status.ended_at < end - 1):
            raise OSError(status.error or "it was interrupted")
        if status.stopped:
            raise SetupFailed(f"{step} took more than {describe_duration(MAX_SECONDS)}.", output)
        if status.exit_code:
            raise SetupFailed(f"{step} failed with code {status.exit_code}. The log has its output.", output)
        return output
