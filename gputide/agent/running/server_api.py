"""The agent's side of /agent/v1/."""

import os
import time
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

import msgspec

from gputide.agent.state import clock
from gputide.core import hashes, protocol
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection, Unreachable

M = TypeVar("M", bound=protocol.Message)

_WAIT_SECONDS = 25


class Link:
    def __init__(self, url: str, secret: str) -> None:
        self._server = Connection(url, "/agent/v1/", secret, timeout_seconds=20)
        self.booted_at = time.time() - clock.uptime()
        """On the server's clock. This host's own stands in until the server has been heard."""

    def now(self) -> float:
        """The time on the server's clock."""
        return self.booted_at + clock.uptime()

    def join(self, request: protocol.Join) -> protocol.Joined:
        return self._post("join", request, protocol.Joined)

    def served_agent(self) -> protocol.ServedAgent:
        return self._ask("GET", "served-agent", protocol.ServedAgent)

    def download(self, name: str) -> bytes:
        """The install script, or the agent's wheel."""
        return self._server.call("GET", name).content

    def heartbeat(self, report: protocol.HostReport) -> protocol.Orders:
        sent = clock.uptime()
        orders = self._post("heartbeat", report, protocol.Orders)
        # The server read its clock between these two readings of ours. Correct ours no more than that proves.
        self.booted_at = min(max(self.booted_at, orders.server_time - clock.uptime()), orders.server_time - sent)
        return orders

    def wait_for_change(self, seen: int) -> int:
        query = {"seen": seen, "wait": _WAIT_SECONDS}
        return self._ask("GET", "version", protocol.Version, params=query, timeout=_WAIT_SECONDS + 15).version

    def fetch(self, token: str, upload_id: str, sha256: str, file: IO[bytes], check: Callable[[], None]) -> None:
        """It goes on from whatever `file` has already."""
        self._download(f"attempts/{token}/inputs/{upload_id}", file, check, offset=file.seek(0, os.SEEK_END))
        if hashes.sha256(file) != sha256:
            file.truncate()
            raise Unreachable("An input arrived damaged.")

    def fetch_changes(self, token: str, kind: str, file: IO[bytes], check: Callable[[], None]) -> None:
        """What its own earlier attempts have `saved`, or what earlier tasks have `handed-down`."""
        file.seek(0)
        file.truncate()
        self._download(f"attempts/{token}/{kind}", file, check)

    def _download(self, path: str, file: IO[bytes], check: Callable[[], None], **query: int) -> None:
        """`check` is called as the bytes arrive, and may raise to abandon the transfer."""
        with self._server.stream("GET", path, params=query) as response:
            for chunk in response.iter_bytes():
                check()
                file.write(chunk)
        file.seek(0)

    def grant(self, token: str, gpu_uuids: list[str]) -> protocol.Grant:
        return self._post(f"attempts/{token}/grant", protocol.GrantRequest(gpu_uuids), protocol.Grant)

    def send_log(self, token: str, offset: int, data: bytes) -> None:
        self._server.call("PUT", f"attempts/{token}/log", params={"offset": offset}, content=data)

    def send_outputs(self, token: str, size_bytes: int, tar: Iterable[bytes]) -> None:
        headers = {"Content-Length": str(size_bytes)}
        self._server.call(
            "PUT", f"attempts/{token}/outputs", content=tar, headers=headers, timeout=TRANSFER_TIMEOUT_SECONDS
        )

    def finish(self, token: str, finish: protocol.Finish) -> None:
        self._post(f"attempts/{token}/finish", finish, protocol.Message)

    def _post(self, path: str, message: protocol.Message, reply: type[M]) -> M:
        headers = {"Content-Type": "application/json"}
        return self._ask("POST", path, reply, content=msgspec.json.encode(message), headers=headers)

    def _ask(self, method: str, path: str, reply: type[M], **options: Any) -> M:
        try:
            return msgspec.json.decode(self._server.call(method, path, **options).content, type=reply)
        except msgspec.DecodeError:
            raise self._server.stranger() from None
