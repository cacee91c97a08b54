"""The agent's client for the server's routes under /agent/v1/."""

import os
import time
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

import msgspec

from gputide.agent.state import clock
from gputide.core import hashes, protocol
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection, Unreachable

M = TypeVar("M", bound=protocol.Message)

_TIMEOUT_SECONDS = 20
_LONG_POLL_SECONDS = 25
_LONG_POLL_TIMEOUT_SECONDS = _LONG_POLL_SECONDS + 15


class ServerApi:
    def __init__(self, url: str, secret: str, instance: str = "") -> None:
        headers = {protocol.INSTANCE_HEADER: instance} if instance else {}
        self._connection = Connection(url, "/agent/v1/", secret, timeout_seconds=_TIMEOUT_SECONDS, headers=headers)
        self.booted_at = time.time() - clock.uptime()
        """When this host booted, on the server's clock. The host's own clock stands in until the server answers."""

    def now(self) -> float:
        """Return the time on the server's clock."""
        return self.booted_at + clock.uptime()

    def join(self, request: protocol.Join) -> protocol.Joined:
        return self._post("join", request, protocol.Joined)

    def served_agent(self) -> protocol.ServedAgent:
        return self._request("GET", "served-agent", protocol.ServedAgent)

    def download(self, name: str) -> bytes:
        """Return the install script, or the agent's wheel."""
        return self._connection.call("GET", name).content

    def heartbeat(self, report: protocol.HostReport) -> protocol.Orders:
        uptime_at_request = clock.uptime()
        orders = self._post("heartbeat", report, protocol.Orders)
        # The server read its clock at some moment during the request. That gives a range for the time of boot, and
        # the estimate is moved only as far as it takes to be in that range.
        earliest_boot = orders.server_time - clock.uptime()
        latest_boot = orders.server_time - uptime_at_request
        self.booted_at = min(max(self.booted_at, earliest_boot), latest_boot)
        return orders

    def leave(self, cause: str) -> None:
        self._post("leave", protocol.Leave(cause), protocol.Message)

    def wait_for_change(self, known_version: int) -> int:
        """Return the version of the orders, once it differs from `known_version` or the wait is over."""
        query = {"seen": known_version, "wait": _LONG_POLL_SECONDS}
        return self._request(
            "GET", "version", protocol.Version, params=query, timeout=_LONG_POLL_TIMEOUT_SECONDS
        ).version

    def download_input(
        self, token: str, upload_id: str, sha256: str, file: IO[bytes], abort_check: Callable[[], None]
    ) -> None:
        """Download an upload into `file`, going on from whatever the file has already."""
        offset = file.seek(0, os.SEEK_END)
        self._download_into(f"attempts/{token}/inputs/{upload_id}", file, abort_check, offset=offset)
        if hashes.sha256(file) != sha256:
            file.truncate()
            raise Unreachable("An input arrived damaged.")

    def download_changes(self, token: str, kind: str, file: IO[bytes], abort_check: Callable[[], None]) -> None:
        """Download what the task's earlier attempts have `saved`, or what earlier tasks have `handed-down`."""
        file.seek(0)
        file.truncate()
        self._download_into(f"attempts/{token}/{kind}", file, abort_check)

    def _download_into(self, path: str, file: IO[bytes], abort_check: Callable[[], None], **query: int) -> None:
        """Append a response to `file`. `abort_check` is called as bytes arrive, and may raise to abandon that."""
        with self._connection.stream("GET", path, params=query) as response:
            for chunk in response.iter_bytes():
                abort_check()
                file.write(chunk)
        file.seek(0)

    def request_grant(self, token: str, gpu_uuids: list[str]) -> protocol.Grant:
        return self._post(f"attempts/{token}/grant", protocol.GrantRequest(gpu_uuids), protocol.Grant)

    def send_log(self, token: str, offset: int, data: bytes) -> None:
        self._connection.call("PUT", f"attempts/{token}/log", params={"offset": offset}, content=data)

    def send_outputs(self, token: str, size_bytes: int, tar: Iterable[bytes]) -> None:
        headers = {"Content-Length": str(size_bytes)}
        self._connection.call(
            "PUT", f"attempts/{token}/outputs", content=tar, headers=headers, timeout=TRANSFER_TIMEOUT_SECONDS
        )

    def finish(self, token: str, finish: protocol.Finish) -> None:
        self._post(f"attempts/{token}/finish", finish, protocol.Message)

    def _post(self, path: str, message: protocol.Message, reply_type: type[M]) -> M:
        headers = {"Content-Type": "application/json"}
        return self._request("POST", path, reply_type, content=msgspec.json.encode(message), headers=headers)

    def _request(self, method: str, path: str, reply_type: type[M], **options: Any) -> M:
        try:
            return msgspec.json.decode(self._connection.call(method, path, **options).content, type=reply_type)
        except msgspec.DecodeError:
            raise self._connection.foreign_reply_error() from None
