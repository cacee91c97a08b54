"""The bubblewrap sandbox."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputide.agent.environment import device_nodes, probe_scripts, sandbox_setup
from gputide.agent.environment.isolation import (
    EXEC,
    PLACES,
    WRITABLE,
    Isolation,
    Provisions,
    confined_place,
    environment,
    task_account,
)
from gputide.agent.state.state_files import AttemptFolder, Launch
from gputide.agent.supervisor.network import NAME_SERVER
from gputide.core.errors import GputideError
from gputide.core.protocol import Assignment, GpuReport


class NoSandbox(GputideError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"No sandbox can start here ({cause}). Install bubblewrap (apt install bubblewrap) and allow unprivileged "
            "user namespaces, which Ubuntu 24.04 and most containers restrict. Or pass --unconfined, which lets "
            "tasks read and reach whatever this user can."
        )


def open_sandbox(
    state_dir: Path, *, network: bool = False, shared_folders: Sequence[Path] = (), task_user: str = "nobody"
) -> "Bubblewrap":
    """Prove the sandbox by running a task in it, since having the programs says little about being allowed to."""
    if network and not shutil.which("slirp4netns"):
        raise GputideError("--allow-network needs slirp4netns (apt install slirp4netns).")
    try:
        sandbox = Bubblewrap(state_dir, network=network, shared_folders=shared_folders, task_user=task_user)
        trial = probe_scripts.run(sandbox, state_dir, probe_scripts.Trial("pass", network=network))
        if not trial.succeeded:
            raise GputideError(trial.last_line)
    except (GputideError, OSError, subprocess.SubprocessError) as error:
        if not network:
            raise NoSandbox(error) from None
        open_sandbox(state_dir, shared_folders=shared_folders, task_user=task_user)  # raises if it is not the network
        raise GputideError(f"Sandboxes work here, but not with --allow-network. {error}") from None
    return sandbox


class Bubblewrap(Isolation):
    name = "bubblewrap"
    devices = Path("/dev")

    _NAME_LOOKUP = ("hosts", "resolv.conf")
    # A task's user cannot enter root's state folder, so under root the box is first mounted here.
    _STAGE = Path("/run/gputide")
    _SOFTWARE = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
    _SETTINGS = (
        *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "mime.types"),
        *("ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
        *("crypto-policies", "protocols", "services"),
        *("fonts", "OpenCL", "vulkan", "java-*", "python3*"),
    )

    def __init__(self, state_dir: Path, *, network: bool, shared_folders: Sequence[Path], task_user: str) -> None:
        super().__init__()
        self.network, self.shared_folders, self._state_dir = network, shared_folders, state_dir
        self.user = task_account(task_user)
        self.bwrap = sandbox_setup.private_bwrap_for(self.user) or _program("bwrap")
        self._unshare = _program("unshare")
        self._slirp = _program("slirp4netns") if network else None
        self._bwrap_help = subprocess.run([self.bwrap, "--help"], capture_output=True, text=True, check=False).stdout
        if self.user:
            self._STAGE.mkdir(exist_ok=True)

    def furnish(self, folder: AttemptFolder) -> None:
        super().furnish(folder)
        uid, gid = self.user or (os.getuid(), os.getgid())
        settings = folder.box / "etc"
        settings.mkdir()
        (settings / "passwd").write_text(f"task:x:{uid}:{gid}::{PLACES['home']}:/bin/sh\n")
        (settings / "group").write_text(f"task:x:{gid}:\n")
        (settings / "hosts").write_text("127.0.0.1 localhost gputide\n::1 localhost\n")
        (settings / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (settings / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        for path in (folder.box, folder.box / "bin", settings, *settings.iterdir()):
            path.chmod(0o755 if path.is_dir() else 0o644)  # whatever the agent's umask

    def end_strays(self, token: str) -> None:
        """There are none: the kernel ends a PID namespace with its first process."""

    def _wrapper(self) -> list[str]:
        rootless = [] if self.user else ["--user", "--map-current-user"]
        return [self._unshare, *rootless, "--pid", "--fork", "--mount-proc"]

    def _launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        sources, mounts = provisions.folders(folder.box), []
        if self.user:
            for name in provisions.datasets:
                (folder.box / "data" / name).mkdir(parents=True, exist_ok=True)
                (folder.box / "data").chmod(0o755)
            outside = {name: path for name, path in sources.items() if path.parent != folder.box}
            mounts = [(folder.box, self._STAGE), *((path, self._STAGE / name) for name, path in outside.items())]
            sources = {name: self._STAGE / name for name in sources}
        writable = (*WRITABLE, "models", *(["packages"] if provisions.building else []))
        options = [
            *("--unshare-all", "--unshare-user", "--new-session", "--cap-drop", "ALL", "--hostname", "gputide"),
            *self._if_supported("--disable-userns"),
            *self._devices(gpus, assignment.memory_mib),
        ]
        for name, source in sources.items():
            options += ["--bind" if name in writable else "--ro-bind", str(source), confined_place(name)]
        for path in (folder.box / "etc").iterdir():
            if not (provisions.is_trusted and path.name in self._NAME_LOOKUP):
                options += ["--ro-bind", str(sources["work"].with_name("etc") / path.name), f"/etc/{path.name}"]
        if provisions.is_trusted:
            options.append("--share-net")
            for name in self._NAME_LOOKUP:
                options += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
        options += [*self._host_files(), "--remount-ro", "/", "--chdir", PLACES["work"]]
        places = {name: confined_place(name) for name in sources}
        for name, value in environment(assignment, folder, places, "task", gpus, confined=True).items():
            options += ["--setenv", name, value]
        return Launch(
            [self.bwrap, "--", *EXEC, *assignment.command],
            sandbox_options=options,
            user=self.user,
            mounts=[(str(source), str(target)) for source, target in mounts],
            network_helper=self._slirp if assignment.network and not provisions.is_trusted else None,
        )

    def _devices(self, gpus: Sequence[GpuReport], memory_mib: int) -> Iterator[str]:
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from (*self._if_supported("--size", str(max(memory_mib, 64) * 2**20)), "--tmpfs", "/dev/shm")
        for node in device_nodes.for_sandbox(gpus):
            yield from ("--dev-bind-try", str(self.devices / node), f"/dev/{node}")

    def _host_files(self) -> Iterator[str]:
        software = [Path(name) for name in self._SOFTWARE]
        for link in filter(Path.is_symlink, software):
            yield from ("--symlink", str(link.readlink()), str(link))
        visible = [
            *(path for path in software if path.is_dir() and not path.is_symlink()),
            *(path for pattern in self._SETTINGS for path in Path("/etc").glob(pattern) if path.exists()),
            *([] if self.python.is_relative_to("/usr") else [Path(sys.base_prefix).resolve()]),
            *self.shared_folders,
        ]
        for path in visible:
            yield from ("--ro-bind", str(path), str(path))
        # The state folder has the agent's secret and other people's tasks, and may lie inside a shared one.
        for path in visible:
            if not self.user and self._state_dir.is_relative_to(path.resolve()):
                yield from ("--tmpfs", str(path / self._state_dir.relative_to(path.resolve())))

    def _if_supported(self, option: str, *values: str) -> list[str]:
        return [option, *values] if option in self._bwrap_help else []


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise GputideError(f"{name} is not installed")
