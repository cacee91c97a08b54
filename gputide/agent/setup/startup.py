"""Starting the agent from its options. Everything that can be checked is checked before the join token is spent."""

import hashlib
import logging
import os
import resource
import secrets
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
from msgspec.structs import replace
from tzlocal import get_localzone_name

from gputide.agent.environment import device_nodes
from gputide.agent.environment.builders import torch_builds
from gputide.agent.environment.builders.sources import DEFAULT_CONDA_CHANNELS, Sources, find_program
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.containers import Containers
from gputide.agent.environment.isolation import Isolation, Unconfined
from gputide.agent.environment.preparation import Preparer
from gputide.agent.environment.sandbox import open_sandbox
from gputide.agent.gpus import cuda_results
from gputide.agent.gpus.allocation import GpuAllocator, GpuSource
from gputide.agent.gpus.sampler import NoGpus, Sampler
from gputide.agent.gpus.simulated import SimulatedGpus, parse_gpus
from gputide.agent.running.loop import Agent
from gputide.agent.running.self_test import Diagnose
from gputide.agent.running.server_api import ServerApi
from gputide.agent.setup import pause_check
from gputide.agent.state import file_locks, owner_policy, state_files
from gputide.agent.state.pause_room import PauseRoom
from gputide.agent.state.state_files import Identity
from gputide.core import host_patterns
from gputide.core.errors import GputideError, InputError
from gputide.core.http import Rejected
from gputide.core.instants import parse_zone
from gputide.core.protocol import Hours, Join
from gputide.core.units import counted, describe_mib
from gputide.core.weekly import parse_weekly

logger = logging.getLogger(__name__)

_WANTED_OPEN_FILES = 65536
_BYTES_PER_MIB = 2**20
_BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Options:
    """The options of `gputide agent run`."""

    state_dir: Path
    server: str | None = None
    token: str | None = None
    simulate_gpus: str | None = None
    unconfined: bool = False
    allow_network: bool = False
    allow_hosts: tuple[str, ...] = ()
    """Each of these is a list."""
    shared_folders: tuple[Path, ...] = ()
    task_user: str = "nobody"
    packages: bool = True
    package_index: str | None = None
    torch_build: str = torch_builds.AUTO
    conda_channels: str | None = None
    cache_mib: int = 50 * 1024
    task_disk_mib: int | None = None
    keep_paused_mib: int | None = None
    containers: str | None = None
    registries: tuple[str, ...] = ()
    allow_checks: bool = False
    end_holds: bool = False
    sessions: bool = True
    gpus: str | None = None
    hours: str | None = None
    zone: ZoneInfo | None = None
    yield_after_seconds: int | None = None

    @property
    def resolved_state_dir(self) -> Path:
        return self.state_dir.expanduser().resolve()

    @property
    def allowed_hosts(self) -> list[str]:
        return host_patterns.parse_list(",".join(self.allow_hosts))


def open_state_dir(options: Options) -> Path:
    """Create the state folder if it is missing, and return its path."""
    state_dir = options.resolved_state_dir
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    (state_dir / "attempts").mkdir(mode=0o700, exist_ok=True)
    (state_dir / cuda_results.FOLDER_NAME).mkdir(mode=0o700, exist_ok=True)
    owner_policy.create_reclaim_file(state_dir)
    return state_dir


def run(options: Options, diagnose: Diagnose) -> None:
    """Check the host, join the server if that is needed, and serve. `diagnose` runs the self-test on request."""
    state_dir = open_state_dir(options)
    policy = read_policy(options)
    if file_locks.try_lock(state_dir / state_files.AGENT_LOCK_FILE_NAME) is None:
        raise GputideError(f"Another agent is already running with {state_dir}.")
    stored_identity = _read_identity_or_require_token(options, state_dir)

    simulated_gpus = None if options.simulate_gpus is None else parse_gpus(options.simulate_gpus)
    sampler = Sampler()
    # A real host whose driver has failed must still start, so that it can report the failure and its tasks.
    has_joined_as_real = stored_identity and stored_identity.host_id and not stored_identity.simulated
    if simulated_gpus is None and not has_joined_as_real:
        _require_gpus(sampler)
    isolation = open_isolation(options, state_dir)
    containers = open_containers(options)
    identity = _establish_identity(options, stored_identity, state_dir)

    def make_gpu_source(busy_uuids: Collection[str]) -> GpuSource:
        return SimulatedGpus(simulated_gpus, identity.host_id, busy_uuids) if simulated_gpus else sampler

    allocator = GpuAllocator(make_gpu_source, policy)
    gpus, _ = allocator.report()
    device_nodes.create(gpus)
    _resize_pause_room(policy)
    if policy.pause_room_mib and simulated_gpus:
        # A real card is tested only when its owner asks for that, since it may not be lent now.
        pause_check.on_simulated_card(isolation, state_dir, gpus[0])
    gpu_count = counted(len(gpus), "simulated GPU" if simulated_gpus else "GPU")
    logger.info(
        "Serving %s for %s with %s. %s", identity.name, identity.server, gpu_count, describe_isolation(isolation)
    )

    server = ServerApi(identity.server, identity.secret, _name_instance(state_dir))
    preparer = _create_preparer(options, isolation, state_dir)
    with closing(sampler):
        agent = Agent(
            server=server,
            allocator=allocator,
            preparer=preparer,
            policy=policy,
            containers=containers,
            diagnose=diagnose,
        )
        agent.serve()


def _resize_pause_room(policy: owner_policy.OwnerPolicy) -> None:
    for task in PauseRoom(policy.state_dir).resize(policy.pause_room_mib):
        logger.warning("The paused task %s is ended, since --keep-paused no longer has room for it.", task.task_id)
        task.folder.abort()


def _name_instance(state_dir: Path) -> str:
    """Return a name that stays the same when the agent restarts, but differs for any copy of its state folder."""
    boot_id = _BOOT_ID_FILE.read_text() if _BOOT_ID_FILE.exists() else psutil.boot_time()
    folder = state_dir.stat()
    return hashlib.sha256(f"{boot_id} {folder.st_dev} {folder.st_ino}".encode()).hexdigest()


def require_valid_options(options: Options) -> None:
    """Raise if the agent could not start with these options. This changes nothing."""
    read_policy(options)
    _read_identity_or_require_token(options, options.state_dir)


def join(options: Options) -> None:
    """Join the server without serving, so that a service's command line needs no token."""
    state_dir = open_state_dir(options)
    stored_identity = _read_identity_or_require_token(options, state_dir)
    _establish_identity(options, stored_identity, state_dir)


def _read_identity_or_require_token(options: Options, state_dir: Path) -> Identity | None:
    identity = state_files.read_identity(state_dir)
    has_joined = identity and identity.host_id
    can_join = options.server and options.token
    if not has_joined and not can_join:
        raise GputideError(f"{state_dir} has not joined a server yet, so --server and --token are needed.")
    return identity


def read_policy(options: Options) -> owner_policy.OwnerPolicy:
    hours = None
    if options.hours:
        parse_weekly(options.hours, date.today())  # This raises if the hours cannot be read.
        zone = options.zone or parse_zone(get_localzone_name() or "")
        hours = Hours(options.hours, zone.key)
    total_mib = psutil.virtual_memory().total // _BYTES_PER_MIB
    if (options.keep_paused_mib or 0) >= total_mib:
        raise InputError(f"--keep-paused must leave memory for running tasks. This host has {describe_mib(total_mib)}.")
    lendable_gpus = frozenset(name.strip() for name in options.gpus.split(",")) if options.gpus else None
    return owner_policy.OwnerPolicy(
        state_dir=options.resolved_state_dir,
        lendable_gpus=lendable_gpus,
        hours=hours,
        yield_after_seconds=options.yield_after_seconds,
        task_disk_mib=options.task_disk_mib,
        allows_checks=options.allow_checks,
        ends_holds=options.end_holds,
        allows_sessions=options.sessions and not options.unconfined,
        pause_room_mib=options.keep_paused_mib or 0,
    )


def _require_gpus(sampler: Sampler) -> None:
    try:
        if not sampler.read(patient=True):
            raise NoGpus("The NVIDIA driver reports no GPU.")
    except NoGpus as error:
        raise NoGpus(f"{error} To try gputide without a GPU, add --simulate-gpus '2xRTX 4090'.") from None


def open_isolation(options: Options, state_dir: Path) -> Isolation:
    _raise_the_limit_on_open_files()
    if options.unconfined:
        if options.allow_hosts:
            raise GputideError(
                "--allow-hosts needs the sandbox. With --unconfined, tasks reach whatever this user can."
            )
        return Unconfined()
    return open_sandbox(
        state_dir,
        network=options.allow_network,
        allowed_hosts=options.allowed_hosts,
        shared_folders=options.shared_folders,
        task_user=options.task_user,
    )


def _raise_the_limit_on_open_files() -> None:
    """Raise the limit that tasks inherit, as the service's unit does. Data loaders need more than the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(_WANTED_OPEN_FILES, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def open_containers(options: Options) -> Containers | None:
    if bool(options.containers) != bool(options.registries):
        raise GputideError("--containers and --registry go together: name the engine, and where images may come from.")
    if not options.containers:
        return None
    state_dir = options.resolved_state_dir
    is_state_dir_shared = any(state_dir.is_relative_to(folder) for folder in options.shared_folders)
    if os.geteuid() != 0 and is_state_dir_shared:
        raise GputideError("Containers could read the agent's secret, since its state folder is inside a shared one.")
    return Containers(
        options.containers,
        options.registries,
        network=options.allow_network and not options.allow_hosts,
        shared_folders=options.shared_folders,
        task_user=options.task_user,
    )


def find_sources(options: Options) -> Sources:
    named_channels = options.conda_channels
    channels = DEFAULT_CONDA_CHANNELS if named_channels is None else named_channels.replace(",", " ").split()
    return Sources(
        uv=find_program("uv") if options.packages else None,
        micromamba=find_program("micromamba") if options.packages and channels else None,
        own_index=options.package_index,
        torch_build=options.torch_build,
        conda_channels=channels,
    )


def _create_preparer(options: Options, isolation: Isolation, state_dir: Path) -> Preparer:
    sources = find_sources(options)
    if options.packages and sources.uv is None:
        logger.warning("uv is not installed (pip install uv), so this host gets no tasks that have dependencies.")
    return Preparer(isolation, Caches(state_dir, options.cache_mib), sources)


def _establish_identity(options: Options, stored: Identity | None, state_dir: Path) -> Identity:
    """Join the server if a token is given, and store and return the host's identity."""
    path = state_dir / state_files.IDENTITY_FILE_NAME
    identity = stored or Identity(server="", secret=secrets.token_urlsafe(32))
    identity = replace(identity, server=options.server or identity.server, simulated=bool(options.simulate_gpus))
    if options.token:
        if not identity.host_id:
            # Store the secret first, so that a join whose reply is lost can be repeated with the same one.
            state_files.write(path, identity)
        try:
            server = ServerApi(identity.server, identity.secret)
            joined = server.join(Join(options.token, identity.secret))
            identity = replace(identity, host_id=joined.host_id, name=joined.name)
        except GputideError as error:
            # A host that has joined must start with the server down, whatever is still on its command line.
            if not identity.host_id or isinstance(error, Rejected):
                raise
    if identity != stored:
        state_files.write(path, identity)
    return identity


def describe_isolation(isolation: Isolation) -> str:
    if isinstance(isolation, Unconfined):
        return "Tasks are UNCONFINED: they can read and reach whatever this user can."
    if isolation.allowed_hosts:
        return f"Tasks are sandboxed. They can reach only {', '.join(isolation.allowed_hosts)}."
    if isolation.network:
        return "Tasks are sandboxed. Those that ask for a network can reach your LAN, but not this host's loopback."
    return "Tasks are sandboxed, with no network."
