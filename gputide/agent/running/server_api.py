"""The agent's client for the server's routes under /agent/v1/."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import msgspec

from gputide.agent.state import clock
from gputide.core import manifests, protocol, streams
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection
from gputide.core.manifests import Entry
from gputide.core.sending import Sender

M = TypeVar("M", bound=protocol.Message)

_TIMEOUT_SECONDS = 20
_LONG_POLL_SECONDS = 25
_LONG_POLL_TIMEOUT_SECONDS = _LONG_POLL_SECONDS + 15


class ServerApi:
    def __init__(self, url: str, secret: str, instance: str = "") -> None:
        headers = {protocol.INSTANCE_HEADER: instance} if instance else {}
        self._connection = Connection(url, "/agent/v1/", secret, timeout_seconds=_TIMEOUT_SECONDS, headers=headers)
        self.url = self._connection.url
        self.headers = headers | {"Authorization": f"Bearer {secret}"}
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

    def list_changes(self, token: str, kind: str) -> list[Entry]:
        """List what the task's earlier attempts have `saved`, or what earlier tasks have `handed-down`."""
        route = f"attempts/{token}/changes/{kind}"
        with self._connection.stream("GET", route, timeout=TRANSFER_TIMEOUT_SECONDS) as response:
            return manifests.read(streams.as_file(response.iter_bytes()))

    @contextmanager
    def fetch_bundle(self, token: str, route: str, wanted: protocol.WantedContents) -> Iterator[IO[bytes]]:
        body = msgspec.json.encode(wanted)
        with self._connection.stream("POST", f"attempts/{token}/{route}", content=body) as response:
            yield streams.as_file(response.iter_bytes())

    def request_grant(self, token: str, gpu_uuids: list[str]) -> protocol.Grant:
        return self._post(f"attempts/{token}/grant", protocol.GrantRequest(gpu_uuids), protocol.Grant)

    def send_log(self, token: str, offset: int, data: bytes) -> None:
        self._connection.call("PUT", f"attempts/{token}/log", params={"offset": offset}, content=data)

    def offer_manifest(self, token: str, route: str, entries: Sequence[Entry], **query: str) -> protocol.ResultReply:
        response = self._connection.put_bytes(f"attempts/{token}/{route}", manifests.encode(entries), **query)
        return self._decode(response.content, protocol.ResultReply)

    def fail_live_copy(self, token: str, copy_id: str, cause: str) -> None:
        self._post(f"attempts/{token}/live-copies/{copy_id}/failure", protocol.LiveCopyFailure(cause), protocol.Message)

    def content_sender(self, token: str, on_sent: Callable[[int], None]) -> Sender:
        return Sender(self._connection, f"attempts/{token}/contents/", on_sent)

    def finish(self, token: str, finish: protocol.Finish) -> None:
        self._post(f"attempts/{token}/finish", finish, protocol.Message)

    def _post(self, path: str, message: protocol.Message, reply_type: type[M]) -> M:
        headers = {"Content-Type": "application/json"}
        return self._request("POST", path, reply_type, content=msgspec.json.encode(message), headers=headers)

    def _request(self, method: str, path: str, reply_type: type[M], **options: Any) -> M:
        return self._decode(self._connection.call(method, path, **options).content, reply_type)

    def _decode(self, reply: bytes, reply_type: type[M]) -> M:
        try:
            return msgspec.json.decode(reply, type=reply_type)
        except msgspec.DecodeError:
            raise self._connection.foreign_reply_error() from None
