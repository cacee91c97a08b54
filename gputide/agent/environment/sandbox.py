"""Running tasks in a bubblewrap sandbox."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gputide.agent.environment import device_nodes, probe_scripts, sandbox_setup, task_variables
from gputide.agent.environment.isolation import (
    CONFINED_PATHS,
    MIN_MEMORY_MIB,
    Isolation,
    confined_path,
    find_task_account,
)
from gputide.agent.environment.provisions import WRITABLE_FOLDERS, Provisions
from gputide.agent.state.state_files import AttemptFolder, Launch
from gputide.agent.supervisor.network import NAME_SERVER, PROXY_PORT
from gputide.core import host_patterns
from gputide.core.errors import GputideError
from gputide.core.protocol import Assignment, GpuReport

# A task's user cannot enter root's state folder, so an agent that is root first mounts the box here.
_STAGING_FOLDER = Path("/run/gputide")
_NAME_LOOKUP_FILES = ("hosts", "resolv.conf")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
_VISIBLE_IN_ETC = (
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "os-release",
    "mime.types",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/ca-trust",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
    "crypto-policies",
    "protocols",
    "services",
    "fonts",
    "OpenCL",
    "vulkan",
    "java-*",
    "python3*",
)
_BYTES_PER_MIB = 2**20
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class NoSandbox(GputideError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"No sandbox can start here ({cause}). Install bubblewrap (apt install bubblewrap) and allow unprivileged "
            "user namespaces, which Ubuntu 24.04 and most containers restrict. Or pass --unconfined, which lets "
            "tasks read and reach whatever this user can."
        )


def open_sandbox(
    state_dir: Path,
    *,
    network: bool = False,
    allowed_hosts: Sequence[str] = (),
    shared_folders: Sequence[Path] = (),
    task_user: str = "nobody",
) -> "Bubblewrap":
    """Return a sandbox that has run a test task. Having the programs does not show that the system allows their use."""
    if network and not allowed_hosts and not shutil.which("slirp4netns"):
        raise GputideError("--allow-network needs slirp4netns (apt install slirp4netns).")
    network = network or bool(allowed_hosts)
    try:
        sandbox = Bubblewrap(
            state_dir, network=network, allowed_hosts=allowed_hosts, shared_folders=shared_folders, task_user=task_user
        )
        result = probe_scripts.run(sandbox, state_dir, probe_scripts.Probe("pass", network=network))
        if not result.succeeded:
            raise GputideError(result.last_line)
    except (GputideError, OSError, subprocess.SubprocessError) as error:
        if not network:
            raise NoSandbox(error) from None
        # Try again with no network. That raises NoSandbox if the network was not the cause.
        open_sandbox(state_dir, shared_folders=shared_folders, task_user=task_user)
        option = "--allow-hosts" if allowed_hosts else "--allow-network"
        raise GputideError(f"Sandboxes work here, but not with {option}. {error}") from None
    return sandbox


class Bubblewrap(Isolation):
    name = "bubblewrap"
    dev_folder = Path("/dev")

    def __init__(
        self,
        state_dir: Path,
        *,
        network: bool,
        allowed_hosts: Sequence[str] = (),
        shared_folders: Sequence[Path],
        task_user: str,
    ) -> None:
        super().__init__()
        self.network = network
        self.allowed_hosts = allowed_hosts
        self.shared_folders = shared_folders
        self._state_dir = state_dir
        self.user = find_task_account(task_user)
        self._bwrap = sandbox_setup.private_bwrap_for(self.user) or _require_program("bwrap")
        self._unshare = _require_program("unshare")
        self._slirp4netns = _require_program("slirp4netns") if network and not allowed_hosts else None
        self._bwrap_help = subprocess.run([self._bwrap, "--help"], capture_output=True, text=True, check=False).stdout
        if self.user:
            _STAGING_FOLDER.mkdir(exist_ok=True)

    def create_task_folders(self, folder: AttemptFolder) -> None:
        super().create_task_folders(folder)
        uid, gid = self.user or (os.getuid(), os.getgid())
        etc = folder.box / "etc"
        etc.mkdir()
        (etc / "passwd").write_text(f"task:x:{uid}:{gid}::{CONFINED_PATHS['home']}:/bin/sh\n")
        (etc / "group").write_text(f"task:x:{gid}:\n")
        (etc / "hosts").write_text("127.0.0.1 localhost gputide\n::1 localhost\n")
        (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (etc / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        # The task must be able to read these, whatever the agent's umask is.
        for path in (folder.box, folder.box / "bin", etc):
            path.chmod(0o755)
        for path in etc.iterdir():
            path.chmod(0o644)

    def kill_leftovers(self, folder: AttemptFolder, token: str) -> None:
        """Do nothing. The kernel ends a PID namespace with its first process, so nothing outlives the supervisor."""

    def _command_prefix(self) -> list[str]:
        rootless_options = [] if self.user else ["--user", "--map-current-user"]
        return [self._unshare, *rootless_options, "--pid", "--fork", "--mount-proc"]

    def _build_launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        sources = provisions.host_paths(folder.box)
        mounts = []
        if self.user:
            mounts = _prepare_staging_mounts(folder, provisions)
            sources = {name: _STAGING_FOLDER / name for name in sources}
        task_paths = {name: confined_path(name) for name in sources}
        env = task_variables.build(
            assignment, folder, gpus, provisions, task_paths=task_paths, user_name="task", confined=True
        )
        needs_own_network = assignment.network and not provisions.is_trusted
        allowed_hosts = list(self.allowed_hosts) if needs_own_network else []
        if allowed_hosts:
            env |= _proxy_variables(allowed_hosts)

        options = ["--unshare-all", "--unshare-user", "--new-session", "--cap-drop", "ALL", "--hostname", "gputide"]
        options += self._option_if_supported("--disable-userns")
        options += self._device_options(gpus, assignment.memory_mib)
        options += _task_folder_options(sources, provisions)
        options += _etc_options(folder, etc_source=sources["work"].with_name("etc"), is_trusted=provisions.is_trusted)
        if provisions.is_trusted:
            options += _host_network_options()
        options += self._host_file_options()
        options += ["--remount-ro", "/", "--chdir", CONFINED_PATHS["work"]]
        for name, value in env.items():
            options += ["--setenv", name, value]

        return Launch(
            argv=[self._bwrap, "--", *self.task_command(assignment, provisions)],
            sandbox_options=options,
            user=self.user,
            mounts=mounts,
            network_helper=self._slirp4netns if needs_own_network else None,
            allowed_hosts=allowed_hosts,
            forwarded_ports=list(provisions.forwarded_ports),
        )

    def _device_options(self, gpus: Sequence[GpuReport], memory_mib: int) -> list[str]:
        shared_memory_bytes = max(memory_mib, MIN_MEMORY_MIB) * _BYTES_PER_MIB
        options = ["--proc", "/proc", "--dev", "/dev"]
        options += self._option_if_supported("--size", str(shared_memory_bytes))
        options += ["--tmpfs", "/dev/shm"]
        for node in device_nodes.names_for_sandbox(gpus):
            options += ["--dev-bind-try", str(self.dev_folder / node), f"/dev/{node}"]
        return options

    def _host_file_options(self) -> list[str]:
        """Return the options that show the task the host's software and shared folders, read-only."""
        options = []
        visible_paths = []
        for name in _SYSTEM_FOLDERS:
            path = Path(name)
            if path.is_symlink():
                options += ["--symlink", str(path.readlink()), name]
            elif path.is_dir():
                visible_paths.append(path)
        for pattern in _VISIBLE_IN_ETC:
            visible_paths += [path for path in Path("/etc").glob(pattern) if path.exists()]
        if not self.python.is_relative_to("/usr"):
            visible_paths.append(Path(sys.base_prefix).resolve())
        visible_paths += self.shared_folders

        for path in visible_paths:
            options += ["--ro-bind", str(path), str(path)]
        if not self.user:  # A task that runs as another user cannot enter the state folder anyway.
            options += self._options_to_hide_state_dir(visible_paths)
        return options

    def _options_to_hide_state_dir(self, visible_paths: Sequence[Path]) -> list[str]:
        """Cover the state folder wherever it is visible, since it has the agent's secret and other people's tasks."""
        options = []
        for path in visible_paths:
            real_path = path.resolve()
            if self._state_dir.is_relative_to(real_path):
                options += ["--tmpfs", str(path / self._state_dir.relative_to(real_path))]
        return options

    def _option_if_supported(self, option: str, *values: str) -> list[str]:
        return [option, *values] if option in self._bwrap_help else []


def _prepare_staging_mounts(folder: AttemptFolder, provisions: Provisions) -> list[tuple[str, str]]:
    """Create the mount points in the box, and return the mounts that put all folders in the staging folder."""
    mounts = [(str(folder.box), str(_STAGING_FOLDER))]
    for name, path in provisions.host_paths(folder.box).items():
        if path != folder.box / name:
            _create_mount_point(folder.box, name, is_folder=path.is_dir())
            mounts.append((str(path), str(_STAGING_FOLDER / name)))
    return mounts


def _create_mount_point(box: Path, name: str, *, is_folder: bool) -> None:
    """The task's user must be able to reach it, whatever the agent's umask is."""
    for parent in reversed(Path(name).parents):
        (box / parent).mkdir(exist_ok=True)
        (box / parent).chmod(0o755)
    if is_folder:
        (box / name).mkdir(exist_ok=True)
    else:
        (box / name).touch()


def _task_folder_options(sources: Mapping[str, Path], provisions: Provisions) -> list[str]:
    writable_names = [*WRITABLE_FOLDERS, "models"]
    if provisions.may_write_packages:
        writable_names.append("packages")
    options = []
    for name, source in sources.items():
        bind_option = "--bind" if name in writable_names else "--ro-bind"
        options += [bind_option, str(source), confined_path(name)]
    return options


def _etc_options(folder: AttemptFolder, *, etc_source: Path, is_trusted: bool) -> list[str]:
    """Return the options that put the box's own files in /etc. A trusted step looks names up as the host does."""
    options = []
    for path in (folder.box / "etc").iterdir():
        comes_from_host = is_trusted and path.name in _NAME_LOOKUP_FILES
        if not comes_from_host:
            options += ["--ro-bind", str(etc_source / path.name), f"/etc/{path.name}"]
    return options


def _proxy_variables(allowed_hosts: Sequence[str]) -> dict[str, str]:
    """A task's own servers are reached with no proxy, unless the owner has given it some of the host's loopback."""
    allows_loopback = any(host_patterns.name_of(pattern) in _LOOPBACK_NAMES for pattern in allowed_hosts)
    own_names = ["gputide"] if allows_loopback else ["gputide", *_LOOPBACK_NAMES]
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(own_names)}
    return variables | {name.upper(): value for name, value in variables.items()}


def _host_network_options() -> list[str]:
    options = ["--share-net"]
    for name in _NAME_LOOKUP_FILES:
        options += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return options


def _require_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise GputideError(f"{name} is not installed")
