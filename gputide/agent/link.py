"""The agent's side of /agent/v1/."""

import hashlib
import time
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

import msgspec

from gputide.core import protocol
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection, Unreachable

M = TypeVar("M", bound=protocol.Message)

_WAIT_SECONDS = 25


class Link:
    def __init__(self, url: str, secret: str) -> None:
        self._server = Connection(url, "/agent/v1/", secret, timeout_seconds=20)
        self.clock_offset = 0.0

    def now(self) -> float:
        """The time on the server's clock."""
        return time.time() + self.clock_offset

    def join(self, request: protocol.Join) -> protocol.Joined:
        return self._post("join", request, protocol.Joined)

    def heartbeat(self, report: protocol.HostReport) -> protocol.Orders:
        sent = time.time()
        orders = self._post("heartbeat", report, protocol.Orders)
        # The server read its clock between these two readings of ours. Change the offset no more than that proves.
        self.clock_offset = min(max(self.clock_offset, orders.server_time - time.time()), orders.server_time - sent)
        return orders

    def wait_for_change(self, seen: int) -> int:
        query = {"seen": seen, "wait": _WAIT_SECONDS}
        return self._ask("GET", "version", protocol.Version, params=query, timeout=_WAIT_SECONDS + 15).version

    def fetch(self, token: str, item: protocol.Input, file: IO[bytes], check: Callable[[], None]) -> None:
        """`check` is called as the bytes arrive, and may raise to abandon the transfer."""
        file.seek(0)
        file.truncate()
        content = hashlib.sha256()
        with self._server.stream("GET", f"attempts/{token}/inputs/{item.id}") as response:
            for chunk in response.iter_bytes():
                check()
                content.update(chunk)
                file.write(chunk)
        if content.hexdigest() != item.sha256:
            raise Unreachable("An input arrived damaged.")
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
