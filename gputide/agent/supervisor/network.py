"""Connecting a sandbox: to all that the host reaches except its loopback, or only to a proxy and to single ports."""

import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from gputide.agent.state.state_files import Launch

NAME_SERVER = "10.0.2.3"  # slirp4netns answers at this address, by asking the host's name server.
PROXY_PORT = 3128
_NS_GET_USERNS = 0xB701
_START_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.002


def is_needed(launch: Launch) -> bool:
    return bool(launch.network_helper or launch.allowed_hosts or launch.forwarded_ports)


class SandboxNetwork:
    """Connects one sandbox.

    bubblewrap reports on one pipe which process is in the new network namespace. It then waits on a second pipe, and
    starts the task only once it is told there that the network is ready.
    """

    def __init__(self, launch: Launch, take_task_identity: Callable[[], None]) -> None:
        self._launch = launch
        self._take_task_identity = take_task_identity
        self._info_reader, info_writer = os.pipe()
        unblock_reader, self._unblock_writer = os.pipe()
        self.bwrap_descriptors = [info_writer, unblock_reader]
        self.bwrap_options = ["--info-fd", str(info_writer), "--block-fd", str(unblock_reader)]

    def connect(self, log_descriptor: int) -> list[int]:
        """Start the helpers, as the task's user and within the task's limits, and return their PIDs."""
        for descriptor in self.bwrap_descriptors:
            os.close(descriptor)
        proc_folder = Path("/proc", str(self._read_sandbox_pid()))
        _wait_for_loopback(proc_folder)

        network_namespace = os.open(proc_folder / "ns/net", os.O_RDONLY)
        # Ask which user namespace owns the network. The process itself moves on into one that has no rights over it.
        user_namespace = fcntl.ioctl(network_namespace, _NS_GET_USERNS)
        helper_pids = []
        if program := self._launch.network_helper:
            helper_pids.append(self._start_slirp4netns(program, user_namespace, network_namespace))
        ports = [*self._launch.forwarded_ports, *([PROXY_PORT] if self._launch.allowed_hosts else [])]
        if ports:
            listeners = {port: _listen_inside(user_namespace, network_namespace, port) for port in ports}
            helper_pids.append(self._start_proxy(listeners, log_descriptor))
        os.write(self._unblock_writer, b"1")
        return helper_pids

    def _start_slirp4netns(self, program: str, user_namespace: int, network_namespace: int) -> int:
        ready_reader, ready_writer = os.pipe()
        command = [
            program,
            "--configure",
            "--mtu=65520",
            "--disable-host-loopback",
            "--enable-seccomp",
            f"--ready-fd={ready_writer}",
            "--netns-type=path",
            f"--userns-path=/proc/self/fd/{user_namespace}",
            f"/proc/self/fd/{network_namespace}",
            "tap0",
        ]
        helper = subprocess.Popen(
            command,
            env={},
            cwd="/",
            pass_fds=[network_namespace, user_namespace, ready_writer],
            preexec_fn=self._take_task_identity,
        )
        os.close(ready_writer)

        readable, _, _ = select.select([ready_reader], [], [], _START_TIMEOUT_SECONDS)
        if not readable or not os.read(ready_reader, 1):
            raise OSError("slirp4netns could not connect the sandbox. Tasks' user must be able to open /dev/net/tun")
        return helper.pid

    def _start_proxy(self, listeners: dict[int, socket.socket], log_descriptor: int) -> int:
        """Fork, since the task's user may be unable to start the agent's Python."""
        # Most tasks have no proxy, and loading it would delay their start.
        from gputide.agent.supervisor.egress_proxy import EgressProxy

        if pid := os.fork():
            for listener in listeners.values():
                listener.close()
            return pid
        try:
            _close_all_files_but({log_descriptor, *(listener.fileno() for listener in listeners.values())})
            for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGWINCH):
                signal.signal(signal_number, signal.SIG_IGN)  # A task may upload while it stops.
            self._take_task_identity()
            EgressProxy(self._launch.allowed_hosts, self._launch.forwarded_ports, log_descriptor).serve(listeners)
        finally:
            os._exit(1)

    def _read_sandbox_pid(self) -> int:
        with os.fdopen(self._info_reader, "rb") as pipe:
            info = pipe.read()
        if not info:
            raise OSError("the sandbox did not start")
        return int(json.loads(info)["child-pid"])


def _listen_inside(user_namespace: int, network_namespace: int, port: int) -> socket.socket:
    """Return a socket on the sandbox's loopback. A socket stays in the network in which it was made."""
    own_end, childs_end = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        try:
            libc = ctypes.CDLL(None)
            if libc.setns(user_namespace, 0) == 0 and libc.setns(network_namespace, 0) == 0:
                listener = socket.create_server(("127.0.0.1", port))
                socket.send_fds(childs_end, [b"1"], [listener.fileno()])
        finally:
            os._exit(0)
    childs_end.close()
    with own_end:
        _, descriptors, _, _ = socket.recv_fds(own_end, bufsize=1, maxfds=1)
    os.waitpid(pid, 0)
    if not descriptors:
        raise OSError("no port could be opened in the sandbox")
    return socket.socket(fileno=descriptors[0])


def _close_all_files_but(kept_descriptors: set[int]) -> None:
    """Above all, the supervisor's lock must not stay open in another process."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if descriptor > 2 and descriptor not in kept_descriptors:
            os.closerange(descriptor, descriptor + 1)


def _wait_for_loopback(proc_folder: Path) -> None:
    """Wait until bubblewrap has set up the sandbox's loopback. It fails if slirp4netns does that first."""
    give_up_at = time.monotonic() + _START_TIMEOUT_SECONDS
    while "127.0.0.1" not in (proc_folder / "net/fib_trie").read_text():
        if time.monotonic() > give_up_at:
            raise OSError("the sandbox did not start")
        time.sleep(_POLL_SECONDS)
