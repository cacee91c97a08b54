"""The agent's main loop: report everything, receive orders, and hand them to one runner for each attempt."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from gputide.agent.environment.containers import Containers
from gputide.agent.environment.content_cache import ContentCaches
from gputide.agent.environment.datasets import Datasets
from gputide.agent.environment.disk_guard import DiskGuard
from gputide.agent.environment.preparation import Preparer
from gputide.agent.environment.spare_supervisor import SpareSupervisor
from gputide.agent.gpus import pause_offer
from gputide.agent.gpus.allocation import GpuAllocator, has_foreign_processes
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.holds import HoldRunner
from gputide.agent.running.runner import TaskRunner
from gputide.agent.running.self_test import Diagnose, SelfTestRunner
from gputide.agent.running.server_api import ServerApi
from gputide.agent.state import folders
from gputide.agent.state.owner_policy import OwnerPolicy
from gputide.agent.state.state_files import IDENTITY_FILE_NAME, AttemptFolder
from gputide.core.agent_version import agent_version
from gputide.core.errors import GputideError
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import DUPLICATE_AGENT, Assignment, HostReport, Orders, PauseOffer
from gputide.core.units import HOUR

if TYPE_CHECKING:
    from gputide.agent.running.relay import Relay

logger = logging.getLogger(__name__)

_MIN_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 5
_LISTEN_RETRY_SECONDS = 1
_LEAVE_TIMEOUT_SECONDS = 60
_SETTLING_HEARTBEAT_SECONDS = 1
_MAX_HOSTNAME_CHARACTERS = 200
_BYTES_PER_MIB = 2**20


class Agent:
    def __init__(
        self,
        *,
        server: ServerApi,
        allocator: GpuAllocator,
        preparer: Preparer,
        policy: OwnerPolicy,
        containers: Containers | None,
        diagnose: Diagnose,
    ) -> None:
        self._state_dir = policy.state_dir
        self._server = server
        self._policy = policy
        self._containers = containers
        self._heartbeat_wanted = threading.Event()
        self._context = RunnerContext(
            server=server,
            allocator=allocator,
            preparer=preparer,
            datasets=Datasets(preparer.caches, policy.task_disk_mib),
            contents=ContentCaches(preparer.caches),
            policy=policy,
            spare_supervisor=SpareSupervisor(preparer.isolation, policy.state_dir),
            cuda_test=CudaTest(preparer.isolation, policy.state_dir, read_gpus=allocator.read_raw),
            disk_guard=DiskGuard(policy.state_dir),
            report_soon=self._heartbeat_wanted.set,
        )
        self._self_test = SelfTestRunner(diagnose, on_done=self._heartbeat_wanted.set)
        self._runners: dict[str, TaskRunner | HoldRunner] = {}
        self._dialled_session_ids: set[str] = set()
        self._obeyed_version = 0
        self._last_gpu_problem = ""
        self._last_pause_obstacle = ""

    def serve(self) -> None:
        """Send heartbeats and obey the answers, until the server no longer knows this host."""
        self._adopt_attempts_on_disk()
        threading.Thread(target=self._listen_for_changes, daemon=True).start()
        threading.Thread(target=self._forget_unused_contents, daemon=True).start()
        retry_seconds = _MIN_RETRY_SECONDS
        last_error = ""
        while True:
            self._heartbeat_wanted.clear()
            self._leave_if_state_is_lost()
            report = self._build_report()
            self._yield_to_owner(report)
            try:
                orders = self._server.heartbeat(report)
                self._obey(orders)
            except (Unreachable, Rejected) as error:
                if isinstance(error, Rejected) and error.code == "bad_token":
                    self._withdraw_all()
                    raise
                if error.code == DUPLICATE_AGENT:
                    self._kill_running_tasks()
                if str(error) != last_error:
                    last_error = str(error)
                    logger.warning("%s Running tasks keep their stop times. Trying again.", last_error)
                self._wait_before_retry(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)
                continue
            if last_error:
                logger.info("Connected again.")
            retry_seconds = _MIN_RETRY_SECONDS
            last_error = ""
            self._wait_for_next_heartbeat(report, orders)

    def _leave_if_state_is_lost(self) -> None:
        """If the state folder has been deleted, end all attempts, tell the server why, and raise."""
        if (self._state_dir / IDENTITY_FILE_NAME).exists():
            return
        cause = (
            "The agent's state folder was deleted, so the agent has ended its tasks and stopped. Join the host again."
        )
        self._withdraw_all()
        give_up_at = time.monotonic() + _LEAVE_TIMEOUT_SECONDS
        while time.monotonic() < give_up_at:
            try:
                with suppress(Rejected):
                    self._server.leave(cause)
                break
            except Unreachable:
                time.sleep(_MAX_RETRY_SECONDS)
        raise GputideError(f"{cause} The folder was {self._state_dir}.")

    def _kill_running_tasks(self) -> None:
        """The agent that serves the host does not have these tasks, so the server runs them again."""
        for folder in AttemptFolder.all_in(self._state_dir):
            folder.abort()

    def _wait_before_retry(self, seconds: float) -> None:
        """Wait this long. A runner's news can shorten the wait, but not below the minimum."""
        time.sleep(_MIN_RETRY_SECONDS)
        self._heartbeat_wanted.wait(seconds - _MIN_RETRY_SECONDS)

    def _wait_for_next_heartbeat(self, report: HostReport, orders: Orders) -> None:
        if orders.confirm:
            return  # An owner is waiting to hear that these orders are in effect.
        is_settling = any(gpu.settling for gpu in report.gpus)
        self._heartbeat_wanted.wait(_SETTLING_HEARTBEAT_SECONDS if is_settling else orders.heartbeat_seconds)

    def _adopt_attempts_on_disk(self) -> None:
        for folder in AttemptFolder.all_in(self._state_dir):
            if assignment := folder.read_assignment():
                self._runners[assignment.token] = self._create_runner(folder, assignment)
            else:
                folder.remove()
        for runner in self._runners.values():
            runner.start()

    def _create_runner(self, folder: AttemptFolder, assignment: Assignment) -> TaskRunner | HoldRunner:
        context = self._context
        if assignment.hold:
            return HoldRunner(context, folder, assignment)
        if assignment.image and self._containers:
            preparer = replace(context.preparer, isolation=self._containers)
            context = replace(context, preparer=preparer)
        return TaskRunner(context, folder, assignment)

    def _build_report(self) -> HostReport:
        self._runners = {token: runner for token, runner in self._runners.items() if runner.is_alive()}
        gpus, gpu_problem = self._context.allocator.report()
        if gpu_problem and gpu_problem != self._last_gpu_problem:
            logger.warning("%s No task starts until that is mended.", gpu_problem)
        self._last_gpu_problem = gpu_problem
        isolation = self._context.preparer.isolation
        return HostReport(
            agent_version=agent_version(),
            cpus=_count_usable_cpus(),
            memory_mib=psutil.virtual_memory().total // _BYTES_PER_MIB,
            isolation=isolation.name,
            enforced_limits=isolation.enforced_limits(self._policy.task_disk_mib),
            network=isolation.network,
            installs=self._context.preparer.sources.uv is not None,
            projects=self._context.preparer.offer,
            allowed_hosts=list(isolation.allowed_hosts),
            shared_folders=[str(folder) for folder in isolation.shared_folders],
            gpus=gpus,
            problem=gpu_problem,
            attempts=[runner.report() for runner in self._runners.values()],
            registries=list(self._containers.registries) if self._containers else [],
            checks=self._policy.allows_checks and self._policy.is_open(self._server.now()),
            hours=self._policy.hours,
            reclaim=self._policy.active_reclaim(),
            obeyed_version=self._obeyed_version,
            hostname=socket.gethostname()[:_MAX_HOSTNAME_CHARACTERS],
            ends_holds=self._policy.ends_holds,
            datasets=self._context.datasets.report(),
            disk_free_mib=folders.free_mib(self._state_dir),
            self_test=self._self_test.result,
            takes_manifests=True,
            sessions=self._policy.allows_sessions,
            content_caches=self._context.contents.report(),
            pausing=self._describe_pausing(),
        )

    def _describe_pausing(self) -> PauseOffer | None:
        room_mib = self._policy.pause_room_mib
        gpus = self._context.allocator.last_readings
        if not room_mib or not gpus:
            return None
        offer = pause_offer.describe(self._state_dir, self._context.preparer.isolation, gpus, room_mib)
        if offer.obstacle and offer.obstacle != self._last_pause_obstacle:
            logger.warning("No task is paused here, in spite of --keep-paused. %s", offer.obstacle)
        self._last_pause_obstacle = offer.obstacle
        return offer

    def _yield_to_owner(self, report: HostReport) -> None:
        """Give notice to the tasks on whose GPUs the owner has started a process, if the owner has asked for that."""
        notice_seconds = self._policy.yield_after_seconds
        if notice_seconds is None:
            return
        contested_uuids = {gpu.uuid for gpu in report.gpus if has_foreign_processes(gpu)}
        for attempt in report.attempts:
            if attempt.ended_at is None and contested_uuids.intersection(attempt.gpu_uuids):
                with suppress(OSError):  # The attempt has ended meanwhile.
                    self._runners[attempt.token].yield_to_owner(notice_seconds)

    def _open_sessions(self, orders: Orders) -> None:
        token_by_id = {one: assignment.token for assignment in orders.assignments for one in assignment.session_ids}
        if self._policy.allows_sessions:
            for session_id in token_by_id.keys() - self._dialled_session_ids:
                self._relay.open_session(
                    session_id, AttemptFolder(self._state_dir / "attempts" / token_by_id[session_id])
                )
        self._dialled_session_ids = set(token_by_id)

    @cached_property
    def _relay(self) -> "Relay":
        # Many agents never need this, and are smaller without it.
        from gputide.agent.running.relay import Relay

        return Relay(self._server.url, self._server.headers)

    def _obey(self, orders: Orders) -> None:
        self._open_sessions(orders)
        assignments = {assignment.token: assignment for assignment in orders.assignments}
        for token, runner in self._runners.items():
            if token in assignments:
                runner.update(assignments[token])
            elif token in orders.paused_tokens and isinstance(runner, TaskRunner):
                runner.keep_paused(orders.version)
            else:
                runner.withdraw()
        for token in assignments.keys() - self._runners.keys():
            self._start_runner(assignments[token])
        with suppress(OSError):  # The next orders list these again.
            self._context.datasets.delete(orders.deleted_datasets)
            self._context.contents.delete(orders.deleted_content_caches)
        self._self_test.obey(orders.self_test)
        self._obeyed_version = orders.version

    def _start_runner(self, assignment: Assignment) -> None:
        folder = AttemptFolder(self._state_dir / "attempts" / assignment.token)
        try:
            runner = self._create_runner(folder, assignment)
        except OSError as error:
            logger.warning("Task %s cannot be taken on: %s", assignment.task_id, error)
            folder.remove()
            return
        self._runners[assignment.token] = runner
        runner.start()

    def _listen_for_changes(self) -> None:
        """Keep a request open to the server, and ask for a heartbeat as soon as the orders change."""
        server_version = 0
        while True:
            try:
                server_version = self._server.wait_for_change(max(server_version, self._obeyed_version))
            except GputideError as error:
                if isinstance(error, Rejected):
                    self._heartbeat_wanted.set()  # The main loop handles rejections.
                server_version = 0
                time.sleep(_LISTEN_RETRY_SECONDS)
                continue
            if server_version != self._obeyed_version:
                self._heartbeat_wanted.set()
            if server_version < self._obeyed_version:  # The server's database was restored from a backup.
                time.sleep(_MIN_RETRY_SECONDS)

    def _forget_unused_contents(self) -> None:
        while True:
            with suppress(OSError):  # The state folder has been deleted.
                self._context.contents.forget_unused(self._context.contents.report())
            time.sleep(HOUR)

    def _withdraw_all(self) -> None:
        for runner in self._runners.values():
            runner.withdraw()
        for runner in self._runners.values():
            runner.join()


def _count_usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
