"""A host's GPUs and their telemetry, as its agent reports them. A card that vanishes keeps its row."""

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
_STATUS = {False: Gpu.Status.OK, True: Gpu.Status.BUSY, None: Gpu.Status.UNKNOWN}


def update(locked_host: Host, report: HostReport, now: datetime) -> bool:
    """Return whether anything that planning goes by has changed."""
    host = locked_host
    gpus = {gpu.uuid: gpu for gpu in host.gpus.all()}
    before = {uuid: (gpu.kind, gpu.memory_mib, gpu.status) for uuid, gpu in gpus.items()}
    reported = {card.uuid: card for card in report.gpus}
    if (
        reported.keys() != {uuid for uuid, gpu in gpus.items() if gpu.status != Gpu.Status.MISSING}
        and not report.problem
    ):
        metering.tally(host, now)
    for uuid in gpus.keys() - reported.keys():
        _note_absence(gpus[uuid], driver_failed=bool(report.problem))
    for uuid, card in reported.items():
        _note_report(gpus.setdefault(uuid, Gpu(host=host, uuid=uuid)), card)
    host.readings = readings(report)
    if is_sample_due(host, now):
        host.sampled_at = now
        sample(report, {uuid: gpu.pk for uuid, gpu in gpus.items()}, now)
    return before != {uuid: (gpu.kind, gpu.memory_mib, gpu.status) for uuid, gpu in gpus.items()}


def readings(report: HostReport) -> dict[str, dict[str, object]]:
    return {card.uuid: _readings(card) | {"processes": msgspec.to_builtins(card.processes)} for card in report.gpus}


def is_sample_due(host: Host, now: datetime) -> bool:
    return host.sampled_at is None or now - host.sampled_at >= _SAMPLE_EVERY


def sample(report: HostReport, gpu_ids: Mapping[str, int], now: datetime) -> None:
    uses = [None if card.in_use is None else int(card.in_use) for card in report.gpus]
    pairs = zip(report.gpus, uses, strict=True)
    bulk_writes.insert(
        [Sample(gpu_id=gpu_ids[card.uuid], at=now, owner_use=use, **_readings(card)) for card, use in pairs]
    )


def _note_report(gpu: Gpu, card: GpuReport) -> None:
    before = vars(gpu).copy()
    if card.fault and card.fault != gpu.fault:
        notifying.alert(
            gpu.host, "gpu_withdrawn", HostMessage.GPU_WITHDRAWN(index=card.index, uuid=gpu.uuid, fault=card.fault)
        )
    gpu.index, gpu.model, gpu.simulated = card.index, card.model, card.simulated
    gpu.memory_mib, gpu.fault = card.memory_mib or gpu.memory_mib, card.fault
    gpu.tflops = card.tflops or gpu.tflops
    gpu.status = Gpu.Status.WITHDRAWN if card.fault else _STATUS[card.in_use]
    if vars(gpu) != before or gpu.pk is None:
        gpu.save()


def _note_absence(gpu: Gpu, *, driver_failed: bool) -> None:
    """A driver that fails says nothing about its cards. Nothing starts on them, but later bookings stay."""
    if gpu.status == Gpu.Status.MISSING:
        return
    if not driver_failed:
        gpu.status, gpu.fault = Gpu.Status.MISSING, ""
        notifying.alert(gpu.host, "gpu_missing", HostMessage.GPU_MISSING(index=gpu.index, uuid=gpu.uuid))
    elif not gpu.fault:
        gpu.status = Gpu.Status.UNKNOWN
    gpu.save()


def _readings(card: GpuReport) -> dict[str, object]:
    return {name: getattr(card, name) for name in Sample.READINGS}
