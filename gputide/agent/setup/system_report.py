"""What a bug report needs to say about a host's software. It holds no address, token or name of a machine."""

import platform
from collections.abc import Iterator
from pathlib import Path

from gputide.agent.environment import sandbox_setup, scopes
from gputide.agent.setup import unit_file
from gputide.core.agent_version import agent_version
from gputide.core.protocol import Finding


def findings() -> Iterator[Finding]:
    yield Finding("agent", True, f"{agent_version()}, on Python {platform.python_version()}")
    yield Finding("system", True, f"{_distribution()}, kernel {platform.release()}, {platform.machine()}")
    yield Finding("service", True, _service())
    yield Finding("cgroups", True, _cgroups())
    yield Finding("AppArmor", True, _apparmor())


def _distribution() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.system()


def _service() -> str:
    if not scopes.has_systemd():
        return "systemd is not running."
    return "It is installed under systemd." if unit_file.PATH.exists() else "It is not installed."


def _cgroups() -> str:
    version = 2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1
    if isinstance(scopes.find(), scopes.Scopes):
        return f"Version {version}. Each task gets a scope in {scopes.SLICE}."
    return f"Version {version}. Tasks get no systemd scope."


def _apparmor() -> str:
    if not sandbox_setup.restricts_namespaces():
        return "It does not restrict user namespaces."
    if sandbox_setup.PROFILE.exists():
        return f"It restricts user namespaces, except for {sandbox_setup.PRIVATE_BWRAP}."
    return "It restricts user namespaces, and gputide's profile is not installed."
