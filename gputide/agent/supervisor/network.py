"""A network for a sandbox, through slirp4netns: it reaches what the host can, but not the host's own loopback."""

import fcntl
import json
import os
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

NAME_SERVER = "10.0.2.3"  # slirp4netns answers here, by asking the host's own
_NS_GET_USERNS = 0xB701
_START_SECONDS = 10


class Network:
    """bubblewrap says which process holds the new namespace, and then waits to be told that it is connected."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._info, info_writer = os.pipe()
        go_reader, self._go = os.pipe()
        self.descriptors = [info_writer, go_reader]
        self.options = ["--info-fd", str(info_writer), "--block-fd", str(go_reader)]

    def connect(self, enter: Callable[[], None]) -> int:
        """Return the helper's PID. It runs as the task's user, within the task's limits."""
        for descriptor in self.descriptors:
            os.close(descriptor)
        with os.fdopen(self._info, "rb") as info:
            said = info.read()
        if not said:
            raise OSError("the sandbox did not start")
        process = Path("/proc", str(json.loads(said)["child-pid"]))
        _await_loopback(process)
        namespace = os.open(process / "ns/net", os.O_RDONLY)
        # The process itself moves on into a user namespace that has no rights over its network.
        owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
        ready, ready_writer = os.pipe()
        helper = subprocess.Popen(
            [
                *(self._program, "--configure", "--mtu=65520", "--disable-host-loopback", "--enable-seccomp"),
                *(f"--ready-fd={ready_writer}", "--netns-type=path", f"--userns-path=/proc/self/fd/{owner}"),
                *(f"/proc/self/fd/{namespace}", "tap0"),
            ],
            env={},
            cwd="/",
            pass_fds=[namespace, owner, ready_writer],
            preexec_fn=enter,
        )
        os.close(ready_writer)
        if not select.select([ready], [], [], _START_SECONDS)[0] or not os.read(ready, 1):
            raise OSError("slirp4netns could not connect the sandbox. Tasks' user must be able to open /dev/net/tun")
        os.write(self._go, b"1")
        return helper.pid


def _await_loopback(process: Path) -> None:
    """bubblewrap gives up if it finds that slirp4netns has set that up before it."""
    give_up = time.monotonic() + _START_SECONDS
    while "127.0.0.1" not in (process / "net/fib_trie").read_text():
        if time.monotonic() > give_up:
            raise OSError("the sandbox did not start")
        time.sleep(0.002)
