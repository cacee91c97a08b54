"""A host's self-test. It finds out what is really there and really enforced, by trying it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path

from gputide.agent.environment import device_nodes
from gputide.agent.environment.builders import torch_builds
from gputide.agent.environment.builders.sources import Sources
from gputide.agent.environment.isolation import Isolation
from gputide.agent.gpus.cuda_results import CudaResult, Verdict
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.gpus.sampler import NoGpus, Sampler
from gputide.agent.gpus.simulated import SimulatedGpus, parse_gpus
from gputide.agent.setup import pause_check, startup, system_report, task_checks
from gputide.agent.state import state_files
from gputide.agent.state.owner_policy import OwnerPolicy
from gputide.core.errors import GputideError
from gputide.core.http import Connection
from gputide.core.protocol import Finding, GpuReport
from gputide.core.units import describe_bytes, describe_mib

_LOW_DISK_BYTES = 2**30
_ALL_LIMITS = ("memory", "cpus", "processes", "disk")
_SERVER_TIMEOUT_SECONDS = 10
_CLOCK_TOLERANCE_SECONDS = 2


class GpuFinding(Finding, frozen=True):
    """A finding about a GPU, or about CUDA on it. It is sent and shown like any other."""


def stops_an_installation(finding: Finding) -> bool:
    """Return whether a finding is fatal. One GPU that is withheld is no reason not to lend the others."""
    return not finding.ok and not isinstance(finding, GpuFinding)


def run(options: startup.Options, *, full: bool = False) -> Iterator[Finding]:
    """Run the whole self-test. The full test takes longer and tells more, and uses neither a server nor a network."""
    if full:
        yield from system_report.describe_system()
    with closing(Diagnosis(options)) as diagnosis:
        yield from diagnosis.check_host(with_server=not full)
        yield from diagnosis.check_tasks(full=full)


class Diagnosis:
    """One run of the self-test. Its two parts share one connection to the driver, so close it afterwards."""

    def __init__(self, options: startup.Options) -> None:
        self._options = options
        self._sampler = Sampler()

    def close(self) -> None:
        self._sampler.close()

    @cached_property
    def _policy(self) -> OwnerPolicy:
        return startup.read_policy(self._options)

    def check_host(self, *, with_server: bool = True) -> Iterator[Finding]:
        """Check the GPUs, the disk, the clock and uv. This changes nothing, so it can come before an installation."""
        options = self._options
        state_dir = options.resolved_state_dir
        if options.simulate_gpus:
            yield from _describe_simulated_gpus(options.simulate_gpus)
        else:
            yield from self._check_real_gpus()
        yield _check_disk(state_dir)

        identity = state_files.read_identity(state_dir)
        joined_server = identity.server if identity else None
        server = options.server or joined_server
        if server and with_server:
            yield _check_clock(server)
        yield _describe_sources(startup.find_sources(options))

    def check_tasks(self, *, full: bool = False) -> Iterator[Finding]:
        """Check the isolation, the limits and CUDA, by running small tasks."""
        options = self._options
        state_dir = startup.open_state_dir(options)
        try:
            isolation = startup.open_isolation(options, state_dir)
            containers = startup.open_containers(options)
        except GputideError as error:
            yield Finding("isolation", ok=False, detail=str(error))
            return
        yield Finding("isolation", ok=True, detail=startup.describe_isolation(isolation))
        if containers:
            registries = ", ".join(containers.registries)
            yield Finding("containers", ok=True, detail=f"{containers.name}, with images from {registries}")
        yield _describe_limits(isolation.enforced_limits(options.task_disk_mib))
        yield task_checks.check_ending(isolation, state_dir)
        yield task_checks.check_resuming(isolation, state_dir)
        if full:
            yield task_checks.check_memory_limit(isolation, state_dir)
            yield task_checks.check_open_files(isolation, state_dir)
            yield task_checks.check_compiler(isolation, state_dir)

        if not options.simulate_gpus:
            try:
                yield from self._check_cuda(isolation, state_dir, full=full)
            except NoGpus as error:
                yield GpuFinding("CUDA", ok=True, detail=f"It was not tested. {error}", unknown=True)
            return
        if full:
            yield GpuFinding("CUDA", ok=True, detail="It was not tested, since the cards are simulated.", unknown=True)
        if full or self._policy.pause_room_mib:
            gpus = SimulatedGpus(parse_gpus(options.simulate_gpus), host_id="", busy_uuids=()).read()
            yield self._describe_pausing(pause_check.on_simulated_card(isolation, state_dir, gpus[0]), gpus)

    def _describe_pausing(self, result: CudaResult, gpus: Sequence[GpuReport]) -> Finding:
        """A host that cannot pause tasks has failed only if its owner has asked for that."""
        if room_mib := self._policy.pause_room_mib:
            note = f" {describe_mib(room_mib)} is set aside."
            card_mib = max(gpu.memory_mib or 0 for gpu in gpus)
            if room_mib < card_mib:
                note += f" That is less than a card's {describe_mib(card_mib)}, so only small tasks can be paused."
            return _describe_cuda_result("pausing", result, note)
        if result.verdict == Verdict.PASSED:
            return _describe_cuda_result("pausing", result, note=" --keep-paused would turn it on.")
        return GpuFinding("pausing", ok=True, detail=f"It is not available. {result.detail}", unknown=True)

    def _check_real_gpus(self) -> Iterator[Finding]:
        try:
            gpus = self._sampler.read(patient=True)
        except NoGpus as error:
            yield Finding("driver", ok=False, detail=str(error))
            return
        if not gpus:
            yield Finding("driver", ok=False, detail="It reports no GPU.")
            return
        yield Finding("driver", ok=True, detail=gpus[0].driver or "version unknown")
        for gpu in gpus:
            yield _describe_gpu(gpu)

        existing_names = {str(gpu.index) for gpu in gpus} | {gpu.uuid for gpu in gpus}
        listed_names = self._policy.lendable_gpus or frozenset()
        for name in sorted(listed_names - existing_names):
            yield GpuFinding(f"GPU {name}", ok=False, detail="--gpus names it, but this host has no such card.")
        if self._options.packages:
            yield self._check_torch_build(gpus)

    def _check_torch_build(self, gpus: Sequence[GpuReport]) -> Finding:
        gpus = [self._policy.withhold_if_excluded(gpu) for gpu in gpus]

        def describe_builds(setting: str) -> str:
            builds = torch_builds.choose(gpus, setting, has_own_index=bool(self._options.package_index))
            return ", or else ".join(map(str, builds))

        configured = describe_builds(self._options.torch_build)
        suitable = describe_builds(torch_builds.AUTO)
        if configured == suitable:
            return Finding("PyTorch", ok=True, detail=f"Tasks get {configured}.")
        detail = f"By your --torch-build, tasks get {configured}. The driver and cards call for {suitable}."
        return Finding("PyTorch", ok=True, detail=detail, unknown=True)

    def _check_cuda(self, isolation: Isolation, state_dir: Path, *, full: bool) -> Iterator[Finding]:
        policy = self._policy
        gpus = [gpu for gpu in self._sampler.read(patient=True) if not policy.withhold_if_excluded(gpu).fault]
        if not gpus:
            return
        cuda_test = CudaTest(isolation, state_dir, read_gpus=self._sampler.read)
        device_nodes.create(gpus)
        if full:
            yield _check_device_nodes(gpus)
            yield _check_xids(gpus)

        working_gpus = []
        results = cuda_test.run_on_each(gpus, state_dir)
        for gpu, result in zip(gpus, results, strict=True):
            note = " You have overruled this test." if cuda_test.results.is_overruled(gpu) else ""
            yield _describe_cuda_result(f"CUDA on GPU {gpu.index}", result, note)
            if result.verdict == Verdict.PASSED:
                working_gpus.append(gpu)
        if full and len(working_gpus) > 1:
            result = cuda_test.run_on_all_together(working_gpus)
            has_passed = result.verdict == Verdict.PASSED
            note = " It found the cards in the order in which they were listed." if has_passed else ""
            yield _describe_cuda_result(f"CUDA on {len(working_gpus)} cards", result, note)
        if full or policy.pause_room_mib:
            yield self._describe_pausing(pause_check.on_first_idle_card(cuda_test, working_gpus), gpus)


def _describe_simulated_gpus(spec: str) -> Iterator[Finding]:
    for index, (model, memory_mib) in enumerate(parse_gpus(spec)):
        yield GpuFinding(f"GPU {index}", ok=True, detail=f"{model} (simulated), {describe_mib(memory_mib)}")


def _describe_gpu(gpu: GpuReport) -> Finding:
    memory = describe_mib(gpu.memory_mib) if gpu.memory_mib else "memory unknown"
    capability = f"compute capability {gpu.compute_capability or 'unknown'}"
    detail = f"{gpu.model}, {memory}, {capability}, {gpu.uuid}. {gpu.fault}"
    return GpuFinding(f"GPU {gpu.index}", ok=not gpu.fault, detail=detail.strip())


def _describe_cuda_result(subject: str, result: CudaResult, note: str) -> Finding:
    is_ok = result.verdict != Verdict.FAILED
    return GpuFinding(subject, ok=is_ok, detail=result.detail + note, unknown=result.verdict == Verdict.UNKNOWN)


def _describe_limits(enforced: Sequence[str]) -> Finding:
    unenforced = [limit for limit in _ALL_LIMITS if limit not in enforced]
    enforced_text = ", ".join(enforced) or "none"
    unenforced_text = ", ".join(unenforced) or "none"
    return Finding("limits", ok=True, detail=f"Enforced: {enforced_text}. Not enforced: {unenforced_text}.")


def _describe_sources(sources: Sources) -> Finding:
    if sources.uv is None:
        return Finding("packages", ok=True, detail="None are installed for tasks.")
    if sources.micromamba:
        conda = f"Conda packages come from {', '.join(sources.conda_channels)}."
    else:
        conda = "Conda projects do not run here, for want of micromamba or of a channel."
    return Finding("packages", ok=True, detail=f"They are installed with {sources.uv}. {conda}")


def _check_disk(state_dir: Path) -> Finding:
    existing_folder = state_dir
    while not existing_folder.exists():
        existing_folder = existing_folder.parent
    free_bytes = shutil.disk_usage(existing_folder).free
    return Finding("disk", ok=free_bytes > _LOW_DISK_BYTES, detail=f"{describe_bytes(free_bytes)} free in {state_dir}")


def _check_device_nodes(gpus: Sequence[GpuReport]) -> Finding:
    if missing := device_nodes.missing_names(gpus):
        advice = "Install NVIDIA's nvidia-modprobe, or run the agent as root."
        return Finding("device nodes", ok=False, detail=f"/dev has no {', '.join(missing)}. {advice}")
    return Finding("device nodes", ok=True, detail=f"/dev has {', '.join(device_nodes.required_names(gpus))}.")


def _check_xids(gpus: Sequence[GpuReport]) -> Finding:
    unwatched_indices = [str(gpu.index) for gpu in gpus if not gpu.reports_xids]
    if unwatched_indices:
        detail = f"The driver will not report faults of GPU {', '.join(unwatched_indices)}."
        return Finding("Xids", ok=True, detail=detail, unknown=True)
    return Finding("Xids", ok=True, detail="The driver reports each card's faults to the agent.")


def _check_clock(server: str) -> Finding:
    try:
        connection = Connection(server, "/", "none", timeout_seconds=_SERVER_TIMEOUT_SECONDS)
        response = connection.call("GET", "healthz")
    except GputideError as error:
        return Finding("server", ok=False, detail=str(error))
    # The header is cut to whole seconds, so on average it is half a second early.
    server_time = parsedate_to_datetime(response.headers["Date"]).timestamp() + 0.5
    drift_seconds = time.time() - server_time
    if abs(drift_seconds) < _CLOCK_TOLERANCE_SECONDS:
        relation = f"within {_CLOCK_TOLERANCE_SECONDS} s of"
    elif drift_seconds > 0:
        relation = f"{drift_seconds:.0f} s ahead of"
    else:
        relation = f"{-drift_seconds:.0f} s behind"
    return Finding("clock", ok=True, detail=f"It is {relation} the server's. Stop times follow the server's.")
