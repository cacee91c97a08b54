"""Building a host's orders, which list all that it should be running or preparing."""

import json
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q, prefetch_related_objects
from django.utils import timezone
from msgspec.structs import replace

from gputide.core import protocol
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Host, Input, Reservation, State, Task, Upload
from reservations.services.agents import sessions
from reservations.services.attempts import grants
from reservations.services.base import encryption, locks, wakeups
from reservations.services.files import datasets, host_caches, input_archives, live_copies
from reservations.services.planning import bookings
from reservations.services.states import task_states
from reservations.services.tasks import slurm_variables

FETCH_AHEAD = timedelta(hours=1)
"""A host is told of a reservation this long before its start, so that it can fetch the task's files."""

_MAX_FETCHED_AHEAD = 32
# A host is told of these tasks as soon as they are booked. That way a mistake in their setup shows long before they
# are due, and large data has time to arrive.
_NEEDS_PREPARING = (
    Q(task__program__install=True)
    | ~Q(task__program__setup="")
    | ~Q(task__program__image="")
    | ~Q(task__program__hub_models=[])
    | ~Q(task__program__dataset_bytes={})
)


def build(locked_host: Host, report: protocol.HostReport, now: datetime) -> protocol.Orders:
    """Return the host's orders. A waiting task whose secrets cannot be read fails here, and is left out."""
    host = locked_host
    assignments = []
    reservations = _load_reservations_to_send(host, now)
    live_copies_by_task = live_copies.orders_by_task(reservations)
    session_ids = sessions.ids_by_reservation(reservations, now)
    for reservation in reservations:
        if _waits_for_a_tars_hash(reservation):
            wakeups.wake_worker("gputide.hash_tars")
            continue
        secrets = _read_secrets_or_fail_task(reservation)
        if secrets is not None:
            assignment = _build_assignment(reservation, secrets, live_copies_by_task.get(reservation.task_id, []))
            assignments.append(replace(assignment, session_ids=session_ids.get(reservation.pk, [])))
    return protocol.Orders(
        version=host.version,
        server_time=timezone.now().timestamp(),
        heartbeat_seconds=settings.HEARTBEAT_SECONDS,
        assignments=assignments,
        confirm=host.reclaims.filter(confirmed_at=None).exists(),
        self_test=host.awaited_self_test,
        deleted_datasets=datasets.find_unwanted_ids(report.datasets.keys()),
        deleted_content_caches=host_caches.find_unwanted_ids(report.content_caches),
        paused_tokens=list(host.pauses.values_list("token", flat=True)),
    )


def _load_reservations_to_send(host: Host, now: datetime) -> list[Reservation]:
    """Return the reservations that have been granted or are due, and the next few that the host can prepare."""
    candidates = locks.reservations(host, Q(starts_at__lte=now + FETCH_AHEAD) | _NEEDS_PREPARING)
    begun = [reservation for reservation in candidates if reservation.stage != Reservation.Stage.PLANNED]
    planned = [reservation for reservation in candidates if reservation.stage == Reservation.Stage.PLANNED]
    due_count = sum(reservation.starts_at <= now for reservation in planned)
    reservations = begun + planned[: due_count + _MAX_FETCHED_AHEAD]

    tasks = [reservation.task for reservation in reservations]
    prefetch_related_objects(tasks, "parent__program", "user")
    prefetch_related_objects([task.origin for task in tasks], "inputs__upload", "dependencies__earlier")
    return reservations


def _waits_for_a_tars_hash(reservation: Reservation) -> bool:
    """An older agent gets a folder as a tar, and cannot be told of the task before that tar's hash is known."""
    if reservation.host.takes_manifests or reservation.stage != Reservation.Stage.PLANNED:
        return False
    return any(input_archives.lacks_hash(task_input.upload) for task_input in reservation.task.origin.inputs.all())


def _read_secrets_or_fail_task(reservation: Reservation) -> dict[str, str] | None:
    """Return the task's secrets, or None if they cannot be read and the task has failed for that reason."""
    sealed_secrets = reservation.task.origin.program.sealed_secrets
    if not sealed_secrets:
        return {}
    try:
        return dict(json.loads(encryption.unseal(sealed_secrets)))
    except encryption.Unreadable as error:
        if reservation.stage != Reservation.Stage.PLANNED:
            return {}  # An attempt that has been granted has its secrets already.
        bookings.release(reservation)
        message = TaskMessage.SECRETS_UNREADABLE(cause=str(error))
        task_states.move(reservation.task, State.FAILED, Reason.KEY_CHANGED, message)
        return None


def _build_assignment(
    reservation: Reservation, secrets: dict[str, str], live_copy_orders: list[protocol.LiveCopyOrder]
) -> protocol.Assignment:
    task = reservation.task
    attempt = reservation.attempt or task.attempt + 1
    has_time_to_warn = task.allowed_seconds > task.timing.warning_seconds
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
        command=_build_command(task, attempt),
        env=_build_environment(reservation, attempt),
        secrets=secrets,
        network=task.program.network,
        inputs=[_describe_input(reservation, task_input) for task_input in inputs if not task_input.is_dataset],
        datasets=[_describe_dataset(reservation, task_input) for task_input in inputs if task_input.is_dataset],
        inputs_made_at=_date_of_inputs(task).timestamp(),
        is_handed_files=any(dependency.path for dependency in task.origin.dependencies.all()),
        grant=grants.describe(reservation),
        user_id=str(task.user_id),
        install=task.program.install,
        install_from=task.program.install_from,
        python=task.program.python,
        is_interactive=task.is_interactive,
        is_cpu_task=task.is_cpu_task,
        pausable=task.is_pausable,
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
        cache_id=task.user.cache_id,
        live_copies=live_copy_orders,
    )


def _date_of_inputs(task: Task) -> datetime:
    """Return a time before all files that the task, and the tasks whose files it is handed, have written."""
    earlier_tasks = [dependency.earlier for dependency in task.origin.dependencies.all() if dependency.path]
    return min(one.created_at for one in (task.origin, *earlier_tasks))


def _build_command(task: Task, attempt: int) -> list[str]:
    command = list(task.program.command)
    if attempt > 1:
        command += task.program.resume_args
    return command


def _build_environment(reservation: Reservation, attempt: int) -> dict[str, str]:
    task = reservation.task
    environment = slurm_variables.environment(reservation, attempt)
    environment.update(task.program.env)
    if task.array_index is not None:
        environment["GPUTIDE_ARRAY_INDEX"] = str(task.array_index)
    return environment


def _describe_input(reservation: Reservation, task_input: Input) -> protocol.Input:
    upload = task_input.upload
    return protocol.Input(
        id=upload.pk,
        path=task_input.path,
        unpack=task_input.unpack,
        sha256=_hash_for_host(reservation.host, upload),
        is_folder=upload.is_folder,
        size_bytes=max(upload.size_bytes, upload.unpacked_bytes or 0),
    )


def _describe_dataset(reservation: Reservation, task_input: Input) -> protocol.Dataset:
    upload = task_input.upload
    return protocol.Dataset(
        id=upload.pk,
        name=task_input.path,
        sha256=_hash_for_host(reservation.host, upload),
        size_bytes=upload.unpacked_bytes or 0,
        is_folder=upload.is_folder,
        cache_id=upload.user.cache_id,
        path=reservation.task.origin.program.dataset_paths.get(task_input.path, ""),
    )


def _hash_for_host(host: Host, upload: Upload) -> str:
    return upload.tar_sha256 if upload.is_folder and not host.takes_manifests else upload.sha256
