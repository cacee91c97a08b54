"""A network for a sandbox, through slirp4netns. It reaches what the host can, except the host's own loopback."""

import fcntl
import json
import os
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

NAME_SERVER = "10.0.2.3"  # slirp4netns answers at this address, by asking the host's name server.
_NS_GET_USERNS = 0xB701
_START_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.002


class SandboxNetwork:
    """Connects one sandbox.

    bubblewrap reports on one pipe which process is in the new network namespace. It then waits on a second pipe, and
    starts the task only once it is told there that the network is ready.
    """

    def __init__(self, helper_program: str) -> None:
        self._helper_program = helper_program
        self._info_reader, info_writer = os.pipe()
        unblock_reader, self._unblock_writer = os.pipe()
        self.bwrap_descriptors = [info_writer, unblock_reader]
        self.bwrap_options = ["--info-fd", str(info_writer), "--block-fd", str(unblock_reader)]

    def connect(self, take_task_identity: Callable[[], None]) -> int:
        """Start slirp4netns as the task's user and within the task's limits, and return its PID."""
        for descriptor in self.bwrap_descriptors:
            os.close(descriptor)
        proc_folder = Path("/proc", str(self._read_sandbox_pid()))
        _wait_for_loopback(proc_folder)

        network_namespace = os.open(proc_folder / "ns/net", os.O_RDONLY)
        # Ask which user namespace owns the network. The process itself moves on into one that has no rights over it.
        user_namespace = fcntl.ioctl(network_namespace, _NS_GET_USERNS)
        ready_reader, ready_writer = os.pipe()
        command = [
            self._helper_program,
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
            preexec_fn=take_task_identity,
        )
        os.close(ready_writer)

        readable, _, _ = select.select([ready_reader], [], [], _START_TIMEOUT_SECONDS)
        if not readable or not os.read(ready_reader, 1):
            raise OSError("slirp4netns could not connect the sandbox. Tasks' user must be able to open /dev/net/tun")
        os.write(self._unblock_writer, b"1")
        return helper.pid

    def _read_sandbox_pid(self) -> int:
        with os.fdopen(self._info_reader, "rb") as pipe:
            info = pipe.read()
        if not info:
            raise OSError("the sandbox did not start")
        return int(json.loads(info)["child-pid"])


def _wait_for_loopback(proc_folder: Path) -> None:
    """Wait until bubblewrap has set up the sandbox's loopback. It fails if slirp4netns does that first."""
    give_up_at = time.monotonic() + _START_TIMEOUT_SECONDS
    while "127.0.0.1" not in (proc_folder / "net/fib_trie").read_text():
        if time.monotonic() > give_up_at:
            raise OSError("the sandbox did not start")
        time.sleep(_POLL_SECONDS)
