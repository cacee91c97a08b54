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

required = False


def missing(what):
    (pytest.fail if required else pytest.skip)(f"needs {what}")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


@cache
def has_sandbox():
    with tempfile.TemporaryDirectory() as folder:
        try:
            return bool(open_sandbox(Path(folder)))
        except NoSandbox:
            return False


def root(purpose):
    if os.geteuid() != 0:
        pytest.skip(f"needs root, {purpose}")


def cgroups():
    if len(scopes.find().enforced) < 3:
        pytest.skip("needs root, and cgroups for memory, CPUs and processes")


def sandbox():
    if not has_sandbox():
        missing("bubblewrap, with user namespaces")


def tun():
    """Words to put before an agent's command. Without udev /dev/net/tun is root's, so it gets a node of its own."""
    sandbox()
    program("slirp4netns")
    if os.geteuid() != 0:
        return []
    script = 'mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200 && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


def no_real_driver():
    if ctypes.util.find_library("cuda"):
        pytest.skip("the agent's CUDA test would find this machine's real cards in place of the stub's")
