"""What a bug report needs to say about a host's software. It contains no address, token or name of a machine."""

import platform
from collections.abc import Iterator
from pathlib import Path

from gputide.agent.environment import sandbox_setup, scopes
from gputide.agent.setup import unit_file
from gputide.core.agent_version import agent_version
from gputide.core.protocol import Finding


def describe_system() -> Iterator[Finding]:
    yield Finding("agent", ok=True, detail=f"{agent_version()}, on Python {platform.python_version()}")
    yield Finding(
        "system", ok=True, detail=f"{_describe_distribution()}, kernel {platform.release()}, {platform.machine()}"
    )
    yield Finding("service", ok=True, detail=_describe_service())
    yield Finding("cgroups", ok=True, detail=_describe_cgroups())
    yield Finding("AppArmor", ok=True, detail=_describe_apparmor())


def _describe_distribution() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.system()


def _describe_service() -> str:
    if not scopes.has_systemd():
        return "systemd is not running."
    return "It is installed under systemd." if unit_file.PATH.exists() else "It is not installed."


def _describe_cgroups() -> str:
    version = 2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1
    if isinstance(scopes.find(), scopes.Scopes):
        return f"Version {version}. Each task gets a scope in {scopes.SLICE}."
    return f"Version {version}. Tasks get no systemd scope."


def _describe_apparmor() -> str:
    if not sandbox_setup.system_restricts_namespaces():
        return "It does not restrict user namespaces."
    if sandbox_setup.PROFILE_PATH.exists():
        return f"It restricts user namespaces, except for {sandbox_setup.PRIVATE_BWRAP}."
    return "It restricts user namespaces, and gputide's profile is not installed."
