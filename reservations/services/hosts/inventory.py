"""A host's GPUs and their telemetry, as its agent reports them. A GPU that vanishes keeps its row."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec

from gputide.core.protocol import GpuReport, HostReport
from reservations.messages import HostMessage
from reservations.models import Gpu, Host, Sample
from reservations.services.accounting import metering
from reservations.services.base import bulk_writes
from reservations.services.notices import notifying

_SAMPLE_EVERY = timedelta(seconds=8)


def update(locked_host: Host, report: HostReport, now: datetime) -> bool:
    """Bring a host's GPUs up to date with its report, and return whether anything changed that planning depends on."""
    gpus = {gpu.uuid: gpu for gpu in locked_host.gpus.all()}
    facts_before = _planning_facts(gpus)
    gpu_reports = {gpu_report.uuid: gpu_report for gpu_report in report.gpus}
    present_uuids = {uuid for uuid, gpu in gpus.items() if gpu.status != Gpu.Status.MISSING}
    if gpu_reports.keys() != present_uuids and not report.problem:
        metering.record_lent_time(locked_host, now)

    for uuid in gpus.keys() - gpu_reports.keys():
        _update_unreported_gpu(gpus[uuid], driver_failed=bool(report.problem))
    for uuid, gpu_report in gpu_reports.items():
        if uuid not in gpus:
            gpus[uuid] = Gpu(host=locked_host, uuid=uuid)
        _update_reported_gpu(gpus[uuid], gpu_report)

    locked_host.readings = readings(report)
    if is_sample_due(locked_host, now):
        locked_host.sampled_at = now
        gpu_ids = {uuid: gpu.pk for uuid, gpu in gpus.items()}
        store_samples(report, gpu_ids, now)
    return _planning_facts(gpus) != facts_before


def readings(report: HostReport) -> dict[str, dict[str, object]]:
    """Return each GPU's current readings and processes, by UUID, in the form in which the host's row keeps them."""
    return {
        gpu_report.uuid: _sampled_readings(gpu_report) | {"processes": msgspec.to_builtins(gpu_report.processes)}
        for gpu_report in report.gpus
    }


def is_sample_due(host: Host, now: datetime) -> bool:
    return host.sampled_at is None or now - host.sampled_at >= _SAMPLE_EVERY


def store_samples(report: HostReport, gpu_ids: Mapping[str, int], now: datetime) -> None:
    """Store a telemetry sample for each reported GPU. `gpu_ids` maps UUIDs to primary keys."""
    samples = []
    for gpu_report in report.gpus:
        owner_use = None if gpu_report.in_use is None else int(gpu_report.in_use)
        gpu_id = gpu_ids[gpu_report.uuid]
        samples.append(Sample(gpu_id=gpu_id, at=now, owner_use=owner_use, **_sampled_readings(gpu_report)))
    bulk_writes.insert(samples)


def _planning_facts(gpus: Mapping[str, Gpu]) -> dict[str, tuple[str, int | None, str]]:
    return {uuid: (gpu.kind, gpu.memory_mib, gpu.status) for uuid, gpu in gpus.items()}


def _update_reported_gpu(gpu: Gpu, gpu_report: GpuReport) -> None:
    fields_before = vars(gpu).copy()
    if gpu_report.fault and gpu_report.fault != gpu.fault:
        message = HostMessage.GPU_WITHDRAWN(index=gpu_report.index, uuid=gpu.uuid, fault=gpu_report.fault)
        notifying.alert_owners(gpu.host, "gpu_withdrawn", message)
    gpu.index = gpu_report.index
    gpu.model = gpu_report.model
    gpu.simulated = gpu_report.simulated
    gpu.memory_mib = gpu_report.memory_mib or gpu.memory_mib
    gpu.tflops = gpu_report.tflops or gpu.tflops
    gpu.fault = gpu_report.fault
    gpu.status = _reported_status(gpu_report)
    if vars(gpu) != fields_before or gpu.pk is None:
        gpu.save()


def _reported_status(gpu_report: GpuReport) -> Gpu.Status:
    if gpu_report.fault:
        return Gpu.Status.WITHDRAWN
    if gpu_report.in_use is None:
        return Gpu.Status.UNKNOWN
    return Gpu.Status.BUSY if gpu_report.in_use else Gpu.Status.OK


def _update_unreported_gpu(gpu: Gpu, *, driver_failed: bool) -> None:
    """Mark a GPU as missing, unless a failed driver is the reason that it was not reported.

    Its status is then unknown, so that nothing starts on it but its later bookings stay.
    """
    if gpu.status == Gpu.Status.MISSING:
        return
    if not driver_failed:
        gpu.status = Gpu.Status.MISSING
        gpu.fault = ""
        notifying.alert_owners(gpu.host, "gpu_missing", HostMessage.GPU_MISSING(index=gpu.index, uuid=gpu.uuid))
    elif not gpu.fault:
        gpu.status = Gpu.Status.UNKNOWN
    gpu.save()


def _sampled_readings(gpu_report: GpuReport) -> dict[str, object]:
    return {name: getattr(gpu_report, name) for name in Sample.READINGS}
