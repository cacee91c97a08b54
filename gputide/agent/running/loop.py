"""The agent's main loop: report everything, receive orders, and hand them to one runner for each attempt."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

import psutil

from gputide.agent.environment.containers import Containers
from gputide.agent.environment.datasets import Datasets
from gputide.agent.environment.packages import Installer
from gputide.agent.environment.spare_supervisor import Spare
from gputide.agent.gpus.allocation import Cards, has_strangers
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.running.holds import Holder
from gputide.agent.running.runner import Runner, Tools
from gputide.agent.running.self_test import Check, Tester
from gputide.agent.running.server_api import Link
from gputide.agent.state import state_files
from gputide.agent.state.owner_policy import Policy
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.agent_version import agent_version
from gputide.core.errors import GputideError
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, HostReport, Orders

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 5


class Agent:
    def __init__(
        self,
        link: Link,
        cards: Cards,
        installer: Installer,
        policy: Policy,
        containers: Containers | None,
        check: Check,
    ) -> None:
        self._state_dir, self._link, self._policy = policy.state_dir, link, policy
        self._news = threading.Event()
        datasets, spare = Datasets(installer.caches, policy.task_disk_mib), Spare(installer.isolation, policy.state_dir)
        cuda_test = CudaTest(installer.isolation, policy.state_dir, cards.as_the_driver_has_them)
        self._tools = Tools(link, cards, installer, datasets, policy, spare, cuda_test, self._news.set)
        self._containers, self._tester = containers, Tester(check, self._news.set)
        self._runners: dict[str, Runner | Holder] = {}
        self._version, self._problem = 0, ""

    def serve(self) -> None:
        self._adopt()
        threading.Thread(target=self._listen, daemon=True).start()
        retry_seconds, trouble = _FIRST_RETRY_SECONDS, ""
        while True:
            self._news.clear()
            report = self._report()
            self._yield_to_owner(report)
            try:
                orders = self._link.heartbeat(report)
                self._obey(orders)
            except (Unreachable, Rejected) as error:
                if isinstance(error, Rejected) and error.code == "bad_token":
                    self._withdraw_all()
                    raise
                if str(error) != trouble:
                    logger.warning("%s Running tasks keep their stop times. Trying again.", trouble := str(error))
                time.sleep(_FIRST_RETRY_SECONDS)  # however much news there is
                self._news.wait(retry_seconds - _FIRST_RETRY_SECONDS)
                retry_seconds = min(2 * retry_seconds, _LAST_RETRY_SECONDS)
                continue
            if trouble:
                logger.info("Connected again.")
            retry_seconds, trouble = _FIRST_RETRY_SECONDS, ""
            if not orders.confirm:
                self._news.wait(1 if any(gpu.settling for gpu in report.gpus) else orders.heartbeat_seconds)

    def _adopt(self) -> None:
        for folder in AttemptFolder.all_in(self._state_dir):
            if assignment := folder.assignment():
                self._runners[assignment.token] = self._runner(folder, assignment)
            else:
                folder.remove()
        for runner in self._runners.values():
            runner.start()

    def _runner(self, folder: AttemptFolder, assignment: Assignment) -> Runner | Holder:
        tools = self._tools
        if assignment.hold:
            return Holder(tools, folder, assignment)
        if assignment.image and self._containers:
            tools = replace(tools, installer=replace(tools.installer, isolation=self._containers))
        return Runner(tools, folder, assignment)

    def _report(self) -> HostReport:
        self._runners = {token: runner for token, runner in self._runners.items() if runner.is_alive()}
        gpus, problem = self._tools.cards.report()
        if problem and problem != self._problem:
            logger.warning("%s No task starts until that is mended.", problem)
        self._problem, isolation = problem, self._tools.installer.isolation
        return HostReport(
            agent_version=agent_version(),
            cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
            memory_mib=psutil.virtual_memory().total // 2**20,
            isolation=isolation.name,
            enforced_limits=[*isolation.cgroups.enforced, *(["disk"] if self._policy.task_disk_mib else [])],
            network=isolation.network,
            installs=self._tools.installer.uv is not None,
            shared_folders=[str(folder) for folder in isolation.shared_folders],
            gpus=gpus,
            problem=problem,
            attempts=[runner.report() for runner in self._runners.values()],
            registries=list(self._containers.registries) if self._containers else [],
            checks=self._policy.checks and self._policy.is_open(self._link.now()),
            hours=self._policy.hours,
            reclaim=self._policy.reclaim(),
            obeyed_version=self._version,
            hostname=socket.gethostname()[:200],
            ends_holds=self._policy.ends_holds,
            datasets=self._tools.datasets.report(),
            disk_free_mib=state_files.free_mib(self._state_dir),
            self_test=self._tester.result,
        )

    def _yield_to_owner(self, report: HostReport) -> None:
        if (notice_seconds := self._policy.yield_after_seconds) is not None:
            shared = {gpu.uuid for gpu in report.gpus if has_strangers(gpu)}
            for attempt in report.attempts:
                if attempt.ended_at is None and shared.intersection(attempt.gpu_uuids):
                    with suppress(OSError):  # it has ended meanwhile
                        self._runners[attempt.token].give_way(notice_seconds)

    def _obey(self, orders: Orders) -> None:
        listed = {assignment.token: assignment for assignment in orders.assignments}
        for token, runner in self._runners.items():
            if token in listed:
                runner.update(listed[token])
            else:
                runner.withdraw()
        for token in listed.keys() - self._runners.keys():
            folder = AttemptFolder(self._state_dir / "attempts" / token)
            try:
                self._runners[token] = self._runner(folder, listed[token])
            except OSError as error:
                logger.warning("Task %s cannot be taken on: %s", listed[token].task_id, error)
                folder.remove()
            else:
                self._runners[token].start()
        with suppress(OSError):  # the next orders say so again
            self._tools.datasets.delete(orders.deleted_datasets)
        self._tester.obey(orders.self_test)
        self._version = orders.version

    def _listen(self) -> None:
        """Hear of changes between heartbeats."""
        heard = 0
        while True:
            try:
                heard = self._link.wait_for_change(max(heard, self._version))
            except GputideError as error:
                if isinstance(error, Rejected):
                    self._news.set()  # the heartbeat knows what to do about it
                heard = 0
                time.sleep(2 * _FIRST_RETRY_SECONDS)
                continue
            if heard != self._version:
                self._news.set()
            if heard < self._version:  # the server's database was restored from a backup
                time.sleep(_FIRST_RETRY_SECONDS)

    def _withdraw_all(self) -> None:
        for runner in self._runners.values():
            runner.withdraw()
        for runner in self._runners.values():
            runner.join()
