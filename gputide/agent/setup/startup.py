"""From a command line to a serving agent. Everything that can be checked is, before the join token is spent."""

import logging
import os
import resource
import secrets
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from tzlocal import get_localzone_name

from gputide.agent.environment import device_nodes, torch_builds
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.containers import Containers
from gputide.agent.environment.isolation import Isolation, Unconfined
from gputide.agent.environment.packages import Installer, find_uv
from gputide.agent.environment.sandbox import open_sandbox
from gputide.agent.gpus import cuda_results
from gputide.agent.gpus.allocation import Cards
from gputide.agent.gpus.sampler import NoGpus, Sampler
from gputide.agent.gpus.simulated import SimulatedGpus, parse_cards
from gputide.agent.running.loop import Agent
from gputide.agent.running.self_test import Check
from gputide.agent.running.server_api import Link
from gputide.agent.state import owner_policy, state_files
from gputide.agent.state.state_files import Identity
from gputide.core.errors import GputideError
from gputide.core.http import Rejected
from gputide.core.instants import parse_zone
from gputide.core.protocol import Hours, Join
from gputide.core.units import counted
from gputide.core.weekly import parse_weekly

logger = logging.getLogger(__name__)

_OPEN_FILES = 65536


@dataclass(frozen=True)
class Options:
    state_dir: Path
    server: str | None = None
    token: str | None = None
    simulate_gpus: str | None = None
    unconfined: bool = False
    allow_network: bool = False
    shared_folders: tuple[Path, ...] = ()
    task_user: str = "nobody"
    packages: bool = True
    package_index: str | None = None
    torch_build: str = torch_builds.AUTO
    cache_mib: int = 50 * 1024
    task_disk_mib: int | None = None
    containers: str | None = None
    registries: tuple[str, ...] = ()
    allow_checks: bool = False
    end_holds: bool = False
    gpus: str | None = None
    hours: str | None = None
    zone: ZoneInfo | None = None
    yield_after_seconds: int | None = None


def open_state_dir(options: Options) -> Path:
    state_dir = options.state_dir.expanduser().resolve()
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    (state_dir / "attempts").mkdir(mode=0o700, exist_ok=True)
    (state_dir / cuda_results.FOLDER_NAME).mkdir(mode=0o700, exist_ok=True)
    owner_policy.prepare(state_dir)
    return state_dir


def run(options: Options, check: Check) -> None:
    state_dir = open_state_dir(options)
    rules = read_policy(options)
    if state_files.take_lock(state_dir / "agent.lock") is None:
        raise GputideError(f"Another agent is already running with {state_dir}.")
    known = _known_identity(options, state_dir)

    simulated = None if options.simulate_gpus is None else parse_cards(options.simulate_gpus)
    nvml = Sampler()
    # A real host whose driver has failed must still start, to report that and its tasks.
    if simulated is None and not (known and known.host_id and not known.simulated):
        _require_gpus(nvml)
    isolation, containers = open_isolation(options, state_dir), open_containers(options)
    identity = _identity(options, known, state_dir / "identity.json")
    cards = Cards(lambda working: SimulatedGpus(simulated, identity.host_id, working) if simulated else nvml, rules)

    gpus = cards.report()[0]
    device_nodes.create(gpus)
    count = counted(len(gpus), "simulated GPU" if simulated else "GPU")
    logger.info("Serving %s for %s with %s. %s", identity.name, identity.server, count, describe_reach(isolation))
    link, installer = Link(identity.server, identity.secret), _installer(options, isolation, state_dir)
    with closing(nvml):
        Agent(link, cards, installer, rules, containers, check).serve()


def require_good_options(options: Options) -> None:
    """This changes nothing."""
    read_policy(options)
    _known_identity(options, options.state_dir)


def join(options: Options) -> None:
    """For a service, whose command line should hold no token."""
    state_dir = open_state_dir(options)
    _identity(options, _known_identity(options, state_dir), state_dir / "identity.json")


def _known_identity(options: Options, state_dir: Path) -> Identity | None:
    known = state_files.read(state_dir / "identity.json", Identity)
    if not (known and known.host_id) and not (options.server and options.token):
        raise GputideError(f"{state_dir} has not joined a server yet, so --server and --token are needed.")
    return known


def read_policy(options: Options) -> owner_policy.Policy:
    hours = None
    if options.hours:
        parse_weekly(options.hours, date.today())
        hours = Hours(options.hours, (options.zone or parse_zone(get_localzone_name() or "")).key)
    gpus = frozenset(item.strip() for item in options.gpus.split(",")) if options.gpus else None
    return owner_policy.Policy(
        options.state_dir.expanduser().resolve(),
        gpus,
        hours,
        options.yield_after_seconds,
        options.task_disk_mib,
        options.allow_checks,
        options.end_holds,
    )


def _require_gpus(nvml: Sampler) -> None:
    try:
        if not nvml.read(patient=True):
            raise NoGpus("The NVIDIA driver reports no GPU.")
    except NoGpus as error:
        raise NoGpus(f"{error} To try gputide without a GPU, add --simulate-gpus '2xRTX 4090'.") from None


def open_isolation(options: Options, state_dir: Path) -> Isolation:
    _raise_the_limit_on_open_files()
    if options.unconfined:
        return Unconfined()
    return open_sandbox(
        state_dir, network=options.allow_network, shared_folders=options.shared_folders, task_user=options.task_user
    )


def _raise_the_limit_on_open_files() -> None:
    """Tasks inherit it, and data loaders need more than the usual 1,024. The service's unit sets the same."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


def open_containers(options: Options) -> Containers | None:
    if bool(options.containers) != bool(options.registries):
        raise GputideError("--containers and --registry go together: name the engine, and where images may come from.")
    if not options.containers:
        return None
    state_dir = options.state_dir.expanduser().resolve()
    if os.geteuid() != 0 and any(map(state_dir.is_relative_to, options.shared_folders)):
        raise GputideError("Containers could read the agent's secret, since its state folder is inside a shared one.")
    return Containers(
        options.containers,
        options.registries,
        network=options.allow_network,
        shared_folders=options.shared_folders,
        task_user=options.task_user,
    )


def _installer(options: Options, isolation: Isolation, state_dir: Path) -> Installer:
    uv = find_uv() if options.packages else None
    if options.packages and uv is None:
        logger.warning("uv is not installed (pip install uv), so this host gets no tasks that have dependencies.")
    caches = Caches(state_dir, options.cache_mib)
    return Installer(isolation, caches, uv, options.package_index, options.torch_build)


def _identity(options: Options, known: Identity | None, path: Path) -> Identity:
    identity = known or Identity(server="", secret=secrets.token_urlsafe(32))
    identity = replace(identity, server=options.server or identity.server, simulated=bool(options.simulate_gpus))
    if options.token and not identity.host_id:
        state_files.write(
            path, identity
        )  # first, so that a join whose reply is lost can be repeated with the same secret
    if options.token:
        try:
            joined = Link(identity.server, identity.secret).join(Join(options.token, identity.secret))
            identity = replace(identity, host_id=joined.host_id, name=joined.name)
        except GputideError as error:
            # A host that has joined must start with the server down, whatever is still on its command line.
            if not identity.host_id or isinstance(error, Rejected):
                raise
    if identity != known:
        state_files.write(path, identity)
    return identity


def describe_reach(isolation: Isolation) -> str:
    if isinstance(isolation, Unconfined):
        return "Tasks are UNCONFINED: they can read and reach whatever this user can."
    if isolation.network:
        return "Tasks are sandboxed. Those that ask for a network can reach your LAN, but not this host's loopback."
    return "Tasks are sandboxed, with no network."
