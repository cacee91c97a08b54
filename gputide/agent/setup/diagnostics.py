"""A host's self-test: what is really there and really in force, found by trying it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from email.utils import parsedate_to_datetime
from pathlib import Path

from gputide.agent.environment import device_nodes, torch_builds
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.packages import find_uv
from gputide.agent.gpus.cuda_results import CudaResult, Verdict
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.gpus.sampler import NoGpus, Sampler
from gputide.agent.gpus.simulated import parse_cards
from gputide.agent.setup import startup, system_report, task_checks
from gputide.agent.state import state_files
from gputide.agent.state.state_files import Identity
from gputide.core.errors import GputideError
from gputide.core.http import Connection
from gputide.core.protocol import Finding, GpuReport
from gputide.core.units import describe_bytes, describe_mib

_LOW_DISK_BYTES = 2**30


def run(options: startup.Options, *, full: bool = False) -> Iterator[Finding]:
    """The full test takes longer and tells more, and uses neither a server nor a network."""
    if full:
        yield from system_report.findings()
    yield from of_the_host(options, with_server=not full)
    yield from of_tasks(options, full=full)


def of_the_host(options: startup.Options, *, with_server: bool = True) -> Iterator[Finding]:
    """This part changes nothing, so it can come before an installation."""
    state_dir = options.state_dir.expanduser().resolve()
    yield from _simulated_gpus(options.simulate_gpus) if options.simulate_gpus else _real_gpus(options)
    nearest_folder = next(path for path in (state_dir, *state_dir.parents) if path.exists())
    free = shutil.disk_usage(nearest_folder).free
    yield Finding("disk", free > _LOW_DISK_BYTES, f"{describe_bytes(free)} free in {state_dir}")
    known = state_files.read(state_dir / "identity.json", Identity)
    server = options.server or (known and known.server)
    if server and with_server:
        yield _clock(server)
    uv = find_uv() if options.packages else None
    yield Finding("packages", True, f"They are installed with {uv}." if uv else "None are installed for tasks.")


def of_tasks(options: startup.Options, *, full: bool = False) -> Iterator[Finding]:
    """This part runs small tasks."""
    state_dir = startup.open_state_dir(options)
    try:
        isolation = startup.open_isolation(options, state_dir)
        containers = startup.open_containers(options)
    except GputideError as error:
        yield Finding("isolation", False, str(error))
        return
    yield Finding("isolation", True, startup.describe_reach(isolation))
    if containers:
        yield Finding("containers", True, f"{containers.name}, with images from {', '.join(containers.registries)}")
    enforced = [*isolation.cgroups.enforced, *(["disk"] if options.task_disk_mib else [])]
    missing = [limit for limit in ("memory", "cpus", "processes", "disk") if limit not in enforced]
    yield Finding(
        "limits", True, f"Enforced: {', '.join(enforced) or 'none'}. Not enforced: {', '.join(missing) or 'none'}."
    )
    yield task_checks.ending(isolation, state_dir)
    yield task_checks.resuming(isolation, state_dir)
    if full:
        yield task_checks.memory_limit(isolation, state_dir)
        yield task_checks.open_files(isolation, state_dir)
        yield task_checks.compiler(isolation, state_dir)
    if not options.simulate_gpus:
        try:
            with closing(Sampler()) as sampler:
                yield from _cuda(options, isolation, state_dir, sampler, full=full)
        except NoGpus as error:
            yield Finding("CUDA", True, f"It was not tested. {error}", unknown=True)
    elif full:
        yield Finding("CUDA", True, "It was not tested, since the cards are simulated.", unknown=True)


def stops_an_installation(finding: Finding) -> bool:
    """One card that is withheld is no reason not to lend the others."""
    return not finding.ok and not finding.subject.startswith(("GPU", "CUDA"))


def _simulated_gpus(spec: str) -> Iterator[Finding]:
    for index, (model, memory_mib) in enumerate(parse_cards(spec)):
        yield Finding(f"GPU {index}", True, f"{model} (simulated), {describe_mib(memory_mib)}")


def _real_gpus(options: startup.Options) -> Iterator[Finding]:
    try:
        with closing(Sampler()) as sampler:
            gpus = sampler.read(patient=True)
    except NoGpus as error:
        yield Finding("driver", False, str(error))
        return
    if not gpus:
        yield Finding("driver", False, "It reports no GPU.")
        return
    yield Finding("driver", True, gpus[0].driver or "version unknown")
    for gpu in gpus:
        memory = describe_mib(gpu.memory_mib) if gpu.memory_mib else "memory unknown"
        capability = f"compute capability {gpu.compute_capability or 'unknown'}"
        detail = f"{gpu.model}, {memory}, {capability}, {gpu.uuid}. {gpu.fault}"
        yield Finding(f"GPU {gpu.index}", not gpu.fault, detail.strip())
    yield from _unknown_gpus(options, gpus)
    if options.packages:
        yield _pytorch(options, gpus)


def _unknown_gpus(options: startup.Options, gpus: Sequence[GpuReport]) -> Iterator[Finding]:
    names = {str(gpu.index) for gpu in gpus} | {gpu.uuid for gpu in gpus}
    for name in sorted((startup.read_policy(options).gpus or frozenset()) - names):
        yield Finding(f"GPU {name}", False, "--gpus names it, but this host has no such card.")


def _pytorch(options: startup.Options, gpus: Sequence[GpuReport]) -> Finding:
    policy = startup.read_policy(options)
    lendable = [policy.screen(gpu) for gpu in gpus]

    def builds(setting: str) -> str:
        chosen = torch_builds.choose(lendable, setting, has_own_index=bool(options.package_index))
        return ", or else ".join(map(str, chosen))

    given = builds(options.torch_build)
    suitable = builds(torch_builds.AUTO)
    if given == suitable:
        return Finding("PyTorch", True, f"Tasks get {given}.")
    detail = f"By your --torch-build, tasks get {given}. The driver and cards call for {suitable}."
    return Finding("PyTorch", True, detail, unknown=True)


def _cuda(
    options: startup.Options, isolation: Isolation, state_dir: Path, sampler: Sampler, *, full: bool
) -> Iterator[Finding]:
    policy = startup.read_policy(options)
    gpus = [gpu for gpu in sampler.read(patient=True) if not policy.screen(gpu).fault]
    if not gpus:
        return
    test = CudaTest(isolation, state_dir, sampler.read)
    device_nodes.create(gpus)
    if full:
        yield _device_nodes(gpus)
        yield _xids(gpus)
    results = dict(zip([gpu.uuid for gpu in gpus], test.run_on_each(gpus, state_dir), strict=True))
    for gpu in gpus:
        note = " You have overruled this test." if test.results.is_overruled(gpu) else ""
        yield _cuda_finding(f"CUDA on GPU {gpu.index}", results[gpu.uuid], note)
    working = [gpu for gpu in gpus if results[gpu.uuid].verdict == Verdict.PASSED]
    if full and len(working) > 1:
        together = test.run_on_all_together(working)
        note = (
            " It found the cards in the order in which they were listed." if together.verdict == Verdict.PASSED else ""
        )
        yield _cuda_finding(f"CUDA on {len(working)} cards", together, note)


def _cuda_finding(subject: str, result: CudaResult, note: str) -> Finding:
    is_ok = result.verdict != Verdict.FAILED
    return Finding(subject, is_ok, result.detail + note, unknown=result.verdict == Verdict.UNKNOWN)


def _device_nodes(gpus: Sequence[GpuReport]) -> Finding:
    if absent := device_nodes.missing(gpus):
        advice = "Install NVIDIA's nvidia-modprobe, or run the agent as root."
        return Finding("device nodes", False, f"/dev has no {', '.join(absent)}. {advice}")
    return Finding("device nodes", True, f"/dev has {', '.join(device_nodes.required(gpus))}.")


def _xids(gpus: Sequence[GpuReport]) -> Finding:
    if unwatched := [str(gpu.index) for gpu in gpus if not gpu.reports_xids]:
        return Finding("Xids", True, f"The driver will not report faults of GPU {', '.join(unwatched)}.", unknown=True)
    return Finding("Xids", True, "The driver reports each card's faults to the agent.")


def _clock(server: str) -> Finding:
    try:
        response = Connection(server, "/", "none", timeout_seconds=10).call("GET", "healthz")
    except GputideError as error:
        return Finding("server", False, str(error))
    # The header is cut to whole seconds.
    drift = time.time() - parsedate_to_datetime(response.headers["Date"]).timestamp() - 0.5
    how = "within 2 s of" if abs(drift) < 2 else f"{abs(drift):.0f} s {'ahead of' if drift > 0 else 'behind'}"
    return Finding("clock", True, f"It is {how} the server's. Stop times follow the server's.")
