"""All that a host should be running or preparing."""

import json
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q, prefetch_related_objects
from django.utils import timezone

from gputide.core import protocol
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Host, Reservation, State
from reservations.services.attempts import grants
from reservations.services.base import encryption, locks
from reservations.services.files import datasets
from reservations.services.planning import bookings
from reservations.services.states import task_states
from reservations.services.tasks import slurm_variables

FETCH_AHEAD = timedelta(hours=1)
_MAX_FETCHED_AHEAD = 32
# These are sent at once, so that a mistake shows now and not when the task is due, and large data has time to come.
_NEEDS_PREPARING = (
    Q(task__program__install=True)
    | ~Q(task__program__setup="")
    | ~Q(task__program__image="")
    | ~Q(task__program__hub_models=[])
    | ~Q(task__program__dataset_bytes={})
)


def of(locked_host: Host, report: protocol.HostReport, now: datetime) -> protocol.Orders:
    host = locked_host
    near = locks.reservations(host, Q(starts_at__lte=now + FETCH_AHEAD) | _NEEDS_PREPARING)
    planned = [reservation for reservation in near if reservation.stage == Reservation.Stage.PLANNED]
    due = sum(reservation.starts_at <= now for reservation in planned)
    listed = [row for row in near if row.stage != Reservation.Stage.PLANNED] + planned[: due + _MAX_FETCHED_AHEAD]
    prefetch_related_objects([reservation.task for reservation in listed], "parent__program")
    prefetch_related_objects([reservation.task.origin for reservation in listed], "inputs__upload", "dependencies")
    assignments = [_assignment(row, secrets) for row in listed if (secrets := _secrets(row)) is not None]
    return protocol.Orders(
        version=host.version,
        server_time=timezone.now().timestamp(),
        heartbeat_seconds=settings.HEARTBEAT_SECONDS,
        assignments=assignments,
        confirm=host.reclaims.filter(confirmed_at=None).exists(),
        self_test=host.awaited_self_test,
        deleted_datasets=datasets.unwanted(report.datasets.keys()),
    )


def _secrets(reservation: Reservation) -> dict[str, str] | None:
    """None if the task has had to fail for want of them."""
    sealed = reservation.task.origin.program.sealed_secrets
    try:
        return dict(json.loads(encryption.unseal(sealed))) if sealed else {}
    except encryption.Unreadable as error:
        if reservation.stage != Reservation.Stage.PLANNED:
            return {}
        bookings.release(reservation)
        message = TaskMessage.SECRETS_UNREADABLE(cause=str(error))
        task_states.move(reservation.task, State.FAILED, Reason.KEY_CHANGED, message)
        return None


def _assignment(reservation: Reservation, secrets: dict[str, str]) -> protocol.Assignment:
    task = reservation.task
    attempt = reservation.attempt or task.attempt + 1
    has_time_to_warn = task.allowed_seconds > task.timing.warning_seconds
    index = {} if task.array_index is None else {"GPUTIDE_ARRAY_INDEX": str(task.array_index)}
    inputs = task.origin.inputs.all()
    return protocol.Assignment(
        token=reservation.token,
        task_id=task.pk,
        attempt=attempt,
        start=reservation.starts_at.timestamp(),
        end=reservation.ends_at.timestamp(),
        gpu_uuids=reservation.gpu_uuids,
        cpus=reservation.cpus,
        memory_mib=reservation.memory_mib,
        command=[*task.program.command, *(task.program.resume_args if attempt > 1 else ())],
        env=slurm_variables.environment(reservation, attempt) | task.program.env | index,
        secrets=secrets,
        network=task.program.network,
        inputs=[protocol.Input(i.upload_id, i.path, i.unpack, i.upload.sha256) for i in inputs if not i.is_dataset],
        datasets=[
            protocol.Dataset(item.upload_id, item.path, item.upload.sha256, item.upload.unpacked_bytes or 0)
            for item in inputs
            if item.is_dataset
        ],
        is_handed_files=any(dependency.path for dependency in task.origin.dependencies.all()),
        grant=grants.describe(reservation),
        user_id=str(task.user_id),
        install=task.program.install,
        requirements=task.program.requirements,
        hub_models=task.program.hub_models,
        setup=task.program.setup,
        image=task.program.image,
        gpu_share_mib=reservation.gpu_share_mib,
        signal=task.timing.signal_name if has_time_to_warn else "",
        signal_lead_seconds=task.timing.warning_seconds,
        snapshot_seconds=settings.SNAPSHOT_SECONDS if task.timing.resumable else None,
        is_batch_script=task.program.slurm is not None,
        log_file=slurm_variables.log_file(reservation),
        hold=protocol.Hold(reservation.unix_account, reservation.host.no_show_seconds) if task.is_hold else None,
    )
