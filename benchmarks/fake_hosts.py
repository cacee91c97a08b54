"""Hosts that speak the agent's protocol but run nothing, so that one machine can play thousands of them."""

import asyncio
import itertools
import random
import re
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from benchmarks.api_client import ApiClient

MEMORY_MIB_BY_MODEL = {"A100": 81920, "H100": 81559, "RTX 4090": 24564, "T4": 15360}
GPU_MODELS = list(MEMORY_MIB_BY_MODEL)

_HOST_CPUS = 64
_HOST_MEMORY_MIB = 512 * 1024
_REPORT_INTERVAL_SECONDS = 10
_REPORTING_THREADS = 4
_LONG_POLL_SECONDS = 25


class FakeHost:
    """A host that has joined and reported once. It reports every task that it starts as running from then on."""

    def __init__(self, owner: ApiClient, port: int, name: str, *, gpu_count: int, gpu_model: str) -> None:
        created = owner.call("POST", "/api/v1/hosts/", {"name": name})
        self.id = created["id"]
        self.secret = secrets.token_hex(20)
        self.switch_to_port(port)
        self._attempts_by_token: dict[str, dict] = {}
        self._obeyed_version = 0
        memory_mib = MEMORY_MIB_BY_MODEL[gpu_model]
        self._gpus = [
            {"uuid": f"GPU-{name}-{index}", "index": index, "model": gpu_model, "memory_mib": memory_mib}
            for index in range(gpu_count)
        ]
        self._client.call("POST", "/agent/v1/join", {"join_token": created["join_token"], "secret": self.secret})
        self.report()

    def switch_to_port(self, port: int) -> None:
        self.port = port
        self._client = ApiClient(port, self.secret)

    def report(self) -> None:
        """Send a heartbeat, and start the tasks in the reply that are due."""
        orders = self._client.call("POST", "/agent/v1/heartbeat", self._build_report())
        self._obeyed_version = orders["version"]
        for assignment in orders["assignments"]:
            is_started = assignment["token"] in self._attempts_by_token
            if not is_started and assignment["start"] <= time.time():
                self._start_if_granted(assignment["token"], assignment["gpu_uuids"])

    def _build_report(self) -> dict:
        load_percent = random.randrange(100)
        readings = {
            "utilisation_percent": load_percent,
            "memory_used_mib": 100 * load_percent,
            "power_watts": 3 * load_percent,
            "temperature_celsius": 50,
            "in_use": False,
        }
        return {
            "agent_version": "0",
            "cpus": _HOST_CPUS,
            "memory_mib": _HOST_MEMORY_MIB,
            "isolation": "bubblewrap",
            "gpus": [gpu | readings for gpu in self._gpus],
            "attempts": list(self._attempts_by_token.values()),
            "obeyed_version": self._obeyed_version,
        }

    def _start_if_granted(self, token: str, gpu_uuids: list[str]) -> None:
        status, _ = self._client.try_call("POST", f"/agent/v1/attempts/{token}/grant", {"gpu_uuids": gpu_uuids})
        if status == 200:
            self._attempts_by_token[token] = {"gpu_uuids": gpu_uuids, "token": token, "started_at": time.time()}


@contextmanager
def keep_reporting(hosts: Sequence[FakeHost]) -> Iterator[list[float]]:
    """Have the hosts report in the background, spread evenly over each interval.

    The yielded list gets the delay of each report: the seconds from when it was due until it was answered.
    """
    stop = threading.Event()
    delays: list[float] = []
    began = time.monotonic()

    def report_until_stopped(host_numbers: range) -> None:
        for interval in itertools.count():
            for number in host_numbers:
                due = began + _REPORT_INTERVAL_SECONDS * (interval + number / len(hosts))
                # A real agent does not make up for the reports that it has missed.
                is_missed = time.monotonic() > due + _REPORT_INTERVAL_SECONDS
                if not is_missed:
                    if stop.wait(due - time.monotonic()):
                        return
                    hosts[number].report()
                delays.append(time.monotonic() - due)

    threads = []
    for first_number in range(min(_REPORTING_THREADS, len(hosts))):
        host_numbers = range(first_number, len(hosts), _REPORTING_THREADS)
        thread = threading.Thread(target=report_until_stopped, args=[host_numbers])
        thread.start()
        threads.append(thread)
    try:
        yield delays
        assert all(thread.is_alive() for thread in threads), "A report was refused."
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@contextmanager
def keep_long_polling(hosts: Sequence[FakeHost]) -> Iterator[None]:
    """Keep a long poll open for each host in the background, as each real agent does."""
    stop = threading.Event()

    async def poll_until_stopped() -> None:
        polls = []
        for number, host in enumerate(hosts):
            delay_seconds = _LONG_POLL_SECONDS * number / len(hosts)
            polls.append(asyncio.create_task(_poll_for_ever(host, delay_seconds)))
        await asyncio.to_thread(stop.wait)
        assert not any(poll.done() for poll in polls), "A long poll has failed."

    with ThreadPoolExecutor(max_workers=1) as pool:
        polling = pool.submit(asyncio.run, poll_until_stopped())
        try:
            yield
        finally:
            stop.set()
        polling.result()


async def _poll_for_ever(host: FakeHost, delay_seconds: float) -> None:
    await asyncio.sleep(delay_seconds)
    reader, writer = await asyncio.open_connection("127.0.0.1", host.port)
    seen_version = 0
    with closing(writer):
        while True:
            request = (
                f"GET /agent/v1/version?seen={seen_version}&wait={_LONG_POLL_SECONDS} HTTP/1.1\r\n"
                "Host: 127.0.0.1\r\n"
                f"Authorization: Bearer {host.secret}\r\n"
                "\r\n"
            )
            writer.write(request.encode())
            reply = await reader.readuntil(b"}")
            versions = re.findall(rb'"version":(\d+)', reply)
            seen_version = int(versions[0])
