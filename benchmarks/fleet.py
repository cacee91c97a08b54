"""Hosts that speak the agent's protocol and run nothing, so that one machine can play thousands."""

import asyncio
import http.client
import json
import math
import random
import re
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

MODELS = {"A100": 81920, "H100": 81559, "RTX 4090": 24564, "T4": 15360}


class Caller:
    """One kept connection. It takes a tenth of httpx's CPU time, which the server needs more."""

    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def call(self, method: str, path: str, body: object = None) -> tuple[int, dict]:
        try:
            return self._call(method, path, body)
        except (ConnectionError, http.client.HTTPException):  # the server has closed an idle connection
            self._connection.close()
            return self._call(method, path, body)

    def _call(self, method: str, path: str, body: object) -> tuple[int, dict]:
        self._connection.request(method, path, None if body is None else json.dumps(body).encode(), self._headers)
        reply = self._connection.getresponse()
        return reply.status, json.loads(reply.read() or "{}")

    def ok(self, method: str, path: str, body: object = None) -> dict:
        status, answer = self.call(method, path, body)
        assert status < 300, answer
        return answer


class Host:
    """A task that it has started runs for as long as it is assigned."""

    def __init__(self, owner: Caller, port: int, name: str, gpus: int, model: str) -> None:
        created, self.secret = owner.ok("POST", "/api/v1/hosts/", {"name": name}), secrets.token_hex(20)
        self.id, self._caller, self._attempts, self._version = created["id"], Caller(port, self.secret), {}, 0
        self._gpus = [
            {"uuid": f"GPU-{name}-{index}", "index": index, "model": model, "memory_mib": MODELS[model]}
            for index in range(gpus)
        ]
        self._caller.ok("POST", "/agent/v1/join", {"join_token": created["join_token"], "secret": self.secret})
        self.report()

    def move_to(self, port: int) -> None:
        self._caller = Caller(port, self.secret)

    def report(self) -> None:
        load = random.randrange(100)
        readings = {"utilisation_percent": load, "memory_used_mib": 100 * load, "power_watts": 3 * load}
        report = {
            "agent_version": "0",
            "cpus": 64,
            "memory_mib": 2**19,
            "isolation": "bubblewrap",
            "gpus": [gpu | readings | {"temperature_celsius": 50, "in_use": False} for gpu in self._gpus],
            "attempts": list(self._attempts.values()),
            "obeyed_version": self._version,
        }
        orders = self._caller.ok("POST", "/agent/v1/heartbeat", report)
        self._version = orders["version"]
        for assignment in orders["assignments"]:
            token, cards = assignment["token"], {"gpu_uuids": assignment["gpu_uuids"]}
            if token in self._attempts or assignment["start"] > time.time():
                continue
            if self._caller.call("POST", f"/agent/v1/attempts/{token}/grant", cards)[0] == 200:
                self._attempts[token] = cards | {"token": token, "started_at": time.time()}


@contextmanager
def reporting(hosts: Sequence[Host], every: float = 10, threads: int = 4) -> Iterator[list[float]]:
    """Evenly spread. The list gets the seconds from when each report was due until it was answered."""
    stop, delays, began = threading.Event(), [], time.monotonic()

    def keep_up(first: int) -> None:
        for turn in range(10**9):
            for number in range(first, len(hosts), threads):
                due = began + every * (turn + number / len(hosts))
                if time.monotonic() > due + every:  # an agent does not make up for reports that it has missed
                    delays.append(time.monotonic() - due)
                    continue
                if stop.wait(due - time.monotonic()):
                    return
                hosts[number].report()
                delays.append(time.monotonic() - due)

    workers = [threading.Thread(target=keep_up, args=[first]) for first in range(min(threads, len(hosts)))]
    for worker in workers:
        worker.start()
    try:
        yield delays
        assert all(worker.is_alive() for worker in workers), "A report was refused."
    finally:
        stop.set()
        for worker in workers:
            worker.join()


@contextmanager
def waiting(hosts: Sequence[Host], port: int) -> Iterator[None]:
    """The long poll that each agent keeps open."""

    async def wait(host: Host, first_seconds: float) -> None:
        await asyncio.sleep(first_seconds)
        (reader, writer), seen = await asyncio.open_connection("127.0.0.1", port), 0
        with closing(writer):
            while True:
                request = f"GET /agent/v1/version?seen={seen}&wait=25 HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                writer.write(f"{request}Authorization: Bearer {host.secret}\r\n\r\n".encode())
                seen = int(re.findall(rb'"version":(\d+)', await reader.readuntil(b"}"))[0])

    async def wait_until_stopped() -> None:
        polls = [asyncio.create_task(wait(host, 25 * number / len(hosts))) for number, host in enumerate(hosts)]
        await asyncio.to_thread(stop.wait)
        assert not any(poll.done() for poll in polls), "A long poll has failed."

    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(asyncio.run, wait_until_stopped())
        try:
            yield
        finally:
            stop.set()
        polling.result()


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]
