"""Tasks that bring their own image, run by Podman or Docker."""

import dataclasses
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gputide.agent.environment.isolation import PLACES, Isolation, Provisions, confined_place, environment, task_account
from gputide.agent.environment.packages import MAX_SECONDS, SetupFailed
from gputide.agent.state import cgroups
from gputide.agent.state.state_files import AttemptFolder, Container, Launch
from gputide.core.errors import GputideError
from gputide.core.images import registry_of
from gputide.core.protocol import Assignment, GpuReport

_ANSWER_SECONDS = 60


class Containers(Isolation):
    def __init__(
        self, engine: str, registries: Sequence[str], *, network: bool, shared_folders: Sequence[Path], task_user: str
    ) -> None:
        super().__init__()
        self.name, self.registries, self.network, self.shared_folders = engine, registries, network, shared_folders
        self.cgroups = dataclasses.replace(self.cgroups, parents={})  # the engine makes the groups
        self.user = task_account(task_user)
        self._program = shutil.which(engine) or engine
        try:
            self._call("info")
            self._version = self._call("version", "--format", "{{.Client.Version}}")
        except OSError as error:
            raise GputideError(f"{engine} cannot be used: {error}") from None

    def obtain(self, assignment: Assignment, check: Callable[[], None]) -> None:
        """Pull the image. One that the host has is used as it is if its registry does not answer."""
        image = assignment.image
        if registry_of(image) not in self.registries:
            raise OSError(f"it runs no images from {registry_of(image)}")
        output = "" if registry_of(image) == "localhost" else self._pull(image, check)
        try:
            self._call("image", "inspect", image)
        except OSError:
            raise SetupFailed(f"The image {image} could not be pulled.", output) from None

    def end_strays(self, token: str) -> None:
        with suppress(OSError):
            self._call("rm", "--force", "--volumes", f"gputide-{token}")

    def _pull(self, image: str, check: Callable[[], None]) -> str:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        with subprocess.Popen([self._program, "pull", "--quiet", image], **options) as pull:  # type: ignore[call-overload]
            try:
                for _ in range(MAX_SECONDS):
                    check()
                    with suppress(subprocess.TimeoutExpired):
                        return str(pull.communicate(timeout=1)[0].decode(errors="replace"))
            finally:
                pull.kill()
        return "Pulling it took too long."

    def _wrapper(self) -> list[str]:
        return []

    def _launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        name, secrets = f"gputide-{assignment.token}", assignment.secrets
        sources = {key: path for key, path in provisions.folders(folder.box).items() if key != "bin"}
        env = environment(
            assignment, folder, {key: confined_place(key) for key in sources}, "task", gpus, confined=True
        )
        self.end_strays(assignment.token)
        # Made here and only started by the supervisor, so that removing it is final however early the task is ended.
        self._call(
            *("create", "--name", name, "--pull", "never", "--init", "--workdir", PLACES["work"]),
            *self._confinement(assignment),
            *self._cards([gpu.uuid for gpu in gpus if not gpu.simulated]),
            *(
                f"--volume={path}:{confined_place(key)}{':ro' * key.startswith('data/')}"
                for key, path in sources.items()
            ),
            *(f"--volume={path}:{path}:ro" for path in self.shared_folders),
            *(f"--env={key}={value}" for key, value in (self._no_proxies() | env).items() if key not in secrets),
            *(["--env-file=/dev/stdin"] if secrets else []),  # arguments are there for anyone to read
            assignment.image,
            *assignment.command,
            given="".join(f"{key}={value}\n" for key, value in secrets.items()).encode(),
        )
        attach = [self._program, "start", "--attach", name]
        return Launch(attach, dict(os.environ), container=Container(self._program, name))

    def _confinement(self, assignment: Assignment) -> Iterator[str]:
        uid, gid = self.user or (os.getuid(), os.getgid())
        memory, is_podman = f"{max(assignment.memory_mib, 64)}m", self.name == "podman"
        yield from (f"--user={uid}:{gid}", "--cap-drop=all", "--security-opt=no-new-privileges", "--read-only")
        yield from (f"--memory={memory}", f"--memory-swap={memory}", f"--shm-size={memory}")
        yield from (f"--cpus={assignment.cpus}", f"--pids-limit={cgroups.MAX_PROCESSES}")
        yield "--log-driver=none"  # the supervisor keeps the log, within its limit
        if is_podman and not self.user:
            yield "--userns=keep-id"
        if is_podman:
            yield "--http-proxy=false"  # or the owner's proxy settings would be passed in
        if not (assignment.network and self.network):
            yield "--network=none"
        elif is_podman:
            yield f"--network={podman_network(self._version, is_root=self.user is not None)}"

    def _no_proxies(self) -> dict[str, str]:
        """Docker fills in, from the owner's own configuration, whichever of these is not given."""
        names = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")] if self.name == "docker" else []
        return dict.fromkeys([*names, *map(str.upper, names)], "")

    def _cards(self, uuids: Sequence[str]) -> Iterator[str]:
        if self.name == "podman":
            yield from (f"--device=nvidia.com/gpu={uuid}" for uuid in uuids)
        elif uuids:
            yield f'--gpus="device={",".join(uuids)}"'

    def _call(self, *arguments: str, given: bytes = b"") -> str:
        try:
            done = subprocess.run(
                [self._program, *arguments], input=given, capture_output=True, check=True, timeout=_ANSWER_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"{self.name} does not answer") from None
        except subprocess.CalledProcessError as error:
            raise OSError(error.stderr.decode(errors="replace").strip()[-300:]) from None
        return done.stdout.decode(errors="replace")


def podman_network(version: str, *, is_root: bool) -> str:
    """A network that does not reach the host's loopback. Podman 6 has no slirp4netns, and root cannot use pasta."""
    major = int(version.partition(".")[0])
    if major < 6:
        return "slirp4netns:allow_host_loopback=false"
    return "bridge" if is_root else "pasta"
