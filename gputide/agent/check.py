"""A host's self-test: what is really there and really in force, found by trying it."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from email.utils import parsedate_to_datetime
from pathlib import Path

from gputide.agent import disk, startup
from gputide.agent.disk import AttemptFolder, Identity
from gputide.agent.isolation import Isolation, Unconfined
from gputide.agent.packages import find_uv
from gputide.agent.sampler import NoGpus, Sampler
from gputide.agent.sandbox import start_trial
from gputide.agent.simulated import parse_cards
from gputide.core.errors import GputideError
from gputide.core.http import Connection
from gputide.core.protocol import Finding
from gputide.core.units import describe_bytes, describe_mib

_LOW_DISK_BYTES = 2**30
_TRIAL_SECONDS = 30
_STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        while True:
            with open("pulse", "a") as file:
                file.write(".")
            time.sleep(0.01)
    os._exit(0)
time.sleep(60)
"""


def run(options: startup.Options) -> Iterator[Finding]:
    state_dir = startup.open_state_dir(options)
    yield from _gpus(options)
    free = shutil.disk_usage(state_dir).free
    yield Finding("disk", free > _LOW_DISK_BYTES, f"{describe_bytes(free)} free in {state_dir}")
    known = disk.read(state_dir / "identity.json", Identity)
    if server := options.server or (known and known.server):
        yield _clock(server)
    uv = find_uv() if options.packages else None
    yield Finding("packages", True, f"installed with {uv}" if uv else "not installed for tasks")
    try:
        isolation, containers = startup.open_isolation(options, state_dir), startup.open_containers(options)
    except GputideError as error:
        yield Finding("isolation", False, str(error))
        return
    yield Finding("isolation", True, startup.describe_reach(isolation))
    if containers:
        yield Finding("containers", True, f"{containers.name}, with images from {', '.join(containers.registries)}")
    enforced = [*isolation.cgroups.enforced, *(["disk"] if options.task_disk_mib else [])]
    missing = [limit for limit in ("memory", "cpus", "processes", "disk") if limit not in enforced]
    yield Finding("limits", True, f"enforced: {', '.join(enforced) or 'none'}; not: {', '.join(missing) or 'none'}")
    yield _ending(isolation, state_dir)


def _gpus(options: startup.Options) -> Iterator[Finding]:
    if options.simulate_gpus:
        for index, (model, memory_mib) in enumerate(parse_cards(options.simulate_gpus)):
            yield Finding(f"GPU {index}", True, f"{model} (simulated), {describe_mib(memory_mib)}")
        return
    try:
        with closing(Sampler()) as sampler:
            gpus = sampler.read(patient=True)
    except NoGpus as error:
        yield Finding("driver", False, str(error))
        return
    yield Finding("driver", bool(gpus), (gpus[0].driver or "version unknown") if gpus else "It reports no GPU.")
    for gpu in gpus:
        memory = describe_mib(gpu.memory_mib) if gpu.memory_mib else "memory unknown"
        yield Finding(f"GPU {gpu.index}", not gpu.fault, f"{gpu.model}, {memory}, {gpu.uuid}. {gpu.fault}".strip())


def _clock(server: str) -> Finding:
    try:
        response = Connection(server, "/", "none", timeout_seconds=10).call("GET", "healthz")
    except GputideError as error:
        return Finding("server", False, str(error))
    # The header is cut to whole seconds.
    drift = time.time() - parsedate_to_datetime(response.headers["Date"]).timestamp() - 0.5
    how = "within 2 s of" if abs(drift) < 2 else f"{abs(drift):.0f} s {'ahead of' if drift > 0 else 'behind'}"
    return Finding("clock", True, f"{how} {server}'s, which stop times follow")


def _ending(isolation: Isolation, state_dir: Path) -> Finding:
    with tempfile.TemporaryDirectory(dir=state_dir) as path:
        folder = AttemptFolder(Path(path))
        supervisor, pulse = start_trial(isolation, folder, _STUBBORN), folder.work / "pulse"
        while not pulse.exists() and supervisor.poll() is None:
            time.sleep(0.01)
        asked = time.monotonic()
        if held := folder.grant():
            folder.cut_short(held.now(), 0)
        supervisor.wait(_TRIAL_SECONDS)
        took, size = time.monotonic() - asked, pulse.stat().st_size if pulse.exists() else None
        time.sleep(0.2)
        if size is None or pulse.stat().st_size != size:
            return Finding("ending", False, "A test task did not start, or went on after it was ended.")
    caveat = ", though one that killed its supervisor could escape" if isinstance(isolation, Unconfined) else ""
    return Finding("ending", True, f"a task that ignores SIGTERM and daemonises was gone in {took:.2f} s{caveat}")
