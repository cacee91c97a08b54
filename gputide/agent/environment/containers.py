"""Running tasks that bring their own image, with Podman or Docker."""

import dataclasses
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gputide.agent.environment import preparation_steps, task_variables
from gputide.agent.environment.isolation import (
    CONFINED_PATHS,
    MIN_MEMORY_MIB,
    Isolation,
    confined_path,
    find_task_account,
)
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.agent.state import cgroups
from gputide.agent.state.state_files import AttemptFolder, Container, Launch
from gputide.core.errors import GputideError
from gputide.core.images import registry_of
from gputide.core.protocol import Assignment, GpuReport

_ENGINE_TIMEOUT_SECONDS = 60
_KEPT_ERROR_CHARACTERS = 300
_FIRST_PODMAN_WITHOUT_SLIRP4NETNS = 6
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


class Containers(Isolation):
    def __init__(
        self, engine: str, registries: Sequence[str], *, network: bool, shared_folders: Sequence[Path], task_user: str
    ) -> None:
        super().__init__()
        self.name = engine
        self.registries = registries
        self.network = network
        self.shared_folders = shared_folders
        self.cgroups = dataclasses.replace(self.cgroups, parents={})  # The engine creates the groups itself.
        self.user = find_task_account(task_user)
        self._program = shutil.which(engine) or engine
        try:
            self._call_engine("info")
            self._version = self._call_engine("version", "--format", "{{.Client.Version}}")
        except OSError as error:
            raise GputideError(f"{engine} cannot be used: {error}") from None

    def fetch_image(self, assignment: Assignment, abort_check: Callable[[], None]) -> None:
        """Pull the image. If its registry does not answer, a copy that the host already has is used."""
        image = assignment.image
        registry = registry_of(image)
        if registry not in self.registries:
            raise OSError(f"it runs no images from {registry}")
        pull_output = "" if registry == "localhost" else self._pull(image, abort_check)
        try:
            self._call_engine("image", "inspect", image)
        except OSError:
            raise SetupFailed(f"The image {image} could not be pulled.", pull_output) from None

    def kill_leftovers(self, folder: AttemptFolder, token: str) -> None:
        with suppress(OSError):
            self._call_engine("rm", "--force", "--volumes", _container_name(token))

    def _pull(self, image: str, abort_check: Callable[[], None]) -> str:
        """Pull an image and return what the engine printed. `abort_check` is called once a second."""
        command = [self._program, "pull", "--quiet", image]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            try:
                for _ in range(preparation_steps.MAX_SECONDS):
                    abort_check()
                    with suppress(subprocess.TimeoutExpired):
                        output, _errors = process.communicate(timeout=1)
                        return output.decode(errors="replace")
            finally:
                process.kill()
        return "Pulling it took too long."

    def _command_prefix(self) -> list[str]:
        return []

    def _build_launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        """Create the container. The supervisor only starts it, so removing it is final however early the task ends."""
        name = _container_name(assignment.token)
        host_paths = provisions.host_paths(folder.box)
        del host_paths["bin"]  # An image has its own programs.
        task_paths = {folder_name: confined_path(folder_name) for folder_name in host_paths}
        env = task_variables.build(
            assignment, folder, gpus, provisions, task_paths=task_paths, user_name="task", confined=True
        )
        self.kill_leftovers(folder, assignment.token)

        arguments = ["create", "--name", name, "--pull", "never", "--init", "--workdir", CONFINED_PATHS["work"]]
        arguments += self._confinement_options(assignment)
        arguments += self._gpu_options(gpus)
        arguments += self._volume_options(host_paths)
        for variable, value in (self._empty_proxy_variables() | env).items():
            if variable not in assignment.secrets:
                arguments.append(f"--env={variable}={value}")
        # Secrets go through standard input, since anyone on the host can read a command's arguments.
        if assignment.secrets:
            arguments.append("--env-file=/dev/stdin")
        secret_lines = "".join(f"{variable}={value}\n" for variable, value in assignment.secrets.items())
        command = assignment.command
        if launcher := self._launcher(assignment, provisions):
            arguments.append(f"--entrypoint={launcher[0]}")
            command = [*launcher[1:], *self._entry_point_of(assignment.image), *command]
        self._call_engine(*arguments, assignment.image, *command, stdin=secret_lines.encode())

        return Launch(
            argv=[self._program, "start", "--attach", name],
            env=dict(os.environ),
            container=Container(engine=self._program, name=name),
        )

    def _entry_point_of(self, image: str) -> list[str]:
        [description] = json.loads(self._call_engine("image", "inspect", image))
        return list(description["Config"].get("Entrypoint") or [])

    def _confinement_options(self, assignment: Assignment) -> list[str]:
        uid, gid = self.user or (os.getuid(), os.getgid())
        memory = f"{max(assignment.memory_mib, MIN_MEMORY_MIB)}m"
        is_podman = self.name == "podman"
        options = [
            f"--user={uid}:{gid}",
            "--cap-drop=all",
            "--security-opt=no-new-privileges",
            "--read-only",
            f"--memory={memory}",
            f"--memory-swap={memory}",
            f"--shm-size={memory}",
            f"--cpus={assignment.cpus}",
            f"--pids-limit={cgroups.MAX_PROCESSES}",
            "--log-driver=none",  # The supervisor keeps the log, and limits its size.
        ]
        if is_podman and not self.user:
            options.append("--userns=keep-id")
        if is_podman:
            options.append("--http-proxy=false")  # Otherwise the owner's proxy settings would be passed in.
        if not (assignment.network and self.network):
            options.append("--network=none")
        elif is_podman:
            network = podman_network(self._version, is_root=self.user is not None)
            options.append(f"--network={network}")
        return options

    def _gpu_options(self, gpus: Sequence[GpuReport]) -> list[str]:
        uuids = [gpu.uuid for gpu in gpus if not gpu.simulated]
        if self.name == "podman":
            return [f"--device=nvidia.com/gpu={uuid}" for uuid in uuids]
        if not uuids:
            return []
        devices = ",".join(uuids)
        return [f'--gpus="device={devices}"']

    def _volume_options(self, host_paths: Mapping[str, Path]) -> list[str]:
        options = []
        for folder_name, host_path in host_paths.items():
            mode = ":ro" if folder_name.startswith(("data/", "way-in/")) else ""
            options.append(f"--volume={host_path}:{confined_path(folder_name)}{mode}")
        for shared_folder in self.shared_folders:
            options.append(f"--volume={shared_folder}:{shared_folder}:ro")
        return options

    def _empty_proxy_variables(self) -> dict[str, str]:
        """Return the variables to set to nothing, because Docker would fill them in from the owner's configuration."""
        if self.name != "docker":
            return {}
        upper_case_names = [name.upper() for name in _PROXY_VARIABLES]
        return dict.fromkeys([*_PROXY_VARIABLES, *upper_case_names], "")

    def _call_engine(self, *arguments: str, stdin: bytes = b"") -> str:
        """Run one of the engine's commands and return its output. Any failure is an OSError."""
        command = [self._program, *arguments]
        try:
            result = subprocess.run(
                command, input=stdin, capture_output=True, check=True, timeout=_ENGINE_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"{self.name} does not answer") from None
        except subprocess.CalledProcessError as error:
            message = error.stderr.decode(errors="replace").strip()
            raise OSError(message[-_KEPT_ERROR_CHARACTERS:]) from None
        return result.stdout.decode(errors="replace")


def _container_name(token: str) -> str:
    return f"gputide-{token}"


def podman_network(version: str, *, is_root: bool) -> str:
    """Return a network that this Podman has and that does not reach the host's loopback. Root cannot use pasta."""
    major_version = int(version.partition(".")[0])
    if major_version < _FIRST_PODMAN_WITHOUT_SLIRP4NETNS:
        return "slirp4netns:allow_host_loopback=false"
    return "bridge" if is_root else "pasta"
