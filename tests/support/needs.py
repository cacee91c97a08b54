"""What a test needs of the machine. Without it the test is skipped, or fails under --require-all."""

import ctypes.util
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from gputide.agent.environment import scopes
from gputide.agent.environment.sandbox import NoSandbox, open_sandbox

fail_if_missing = False

_KINDS_OF_LIMIT = 3  # Memory, CPUs and processes.


def missing(what):
    """End the test, because the machine lacks something that could be installed."""
    if fail_if_missing:
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def program(*names):
    """Return the path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(names[0])


@cache
def has_sandbox():
    with tempfile.TemporaryDirectory() as folder:
        try:
            return bool(open_sandbox(Path(folder)))
        except NoSandbox:
            return False


def isolation_flags():
    """Return the flags that an agent needs to run tasks on this machine."""
    return [] if has_sandbox() else ["--unconfined"]


def root(purpose):
    if os.geteuid() != 0:
        pytest.skip(f"needs root, {purpose}")


def cgroups():
    if len(scopes.find().enforced) < _KINDS_OF_LIMIT:
        pytest.skip("needs root, and cgroups for memory, CPUs and processes")


def sandbox():
    if not has_sandbox():
        missing("bubblewrap, with user namespaces")


def pausing():
    sandbox()
    cgroups()
    if not scopes.find().can_freeze:
        pytest.skip("needs the freezer of cgroups v2")


def tun():
    """Require what a task's network needs, and return a wrapper to put before the agent's command.

    On a machine without udev only root may open /dev/net/tun, so the wrapper gives the agent a node that its tasks'
    user may open too.
    """
    sandbox()
    program("slirp4netns")
    if os.geteuid() != 0:
        return []
    script = 'mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200 && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


def no_real_driver():
    if ctypes.util.find_library("cuda"):
        pytest.skip("the agent's CUDA test would find this machine's real cards in place of the stub's")
