"""The agent's systemd unit, and the file with its environment variables."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gputide.agent.environment import scopes
from gputide.agent.state import system_programs

PATH = Path("/etc/systemd/system/gputide-agent.service")
VARIABLES_PATH = Path("/etc/gputide-agent.env")

_TEXT = """\
[Unit]
Description=gputide agent
Wants=network-online.target
After=network-online.target nvidia-persistenced.service nvidia-fabricmanager.service

[Service]
{before_start}ExecStart={command}
EnvironmentFile={variables}
Restart=always
RestartSec=10
# Supervisors keep tasks' stop times. One that has no scope of its own must outlive the agent too.
KillMode=process
OOMPolicy=continue
# Tasks inherit this. Data loaders open more files than the usual 1,024.
LimitNOFILE=65536:524288

[Install]
WantedBy=multi-user.target
"""
_QUOTED = r'"((?:[^"\\]|\\.)*)"'


def write(command: Sequence[str], before_start: Sequence[str], variables: Mapping[str, str]) -> bool:
    """Return whether the unit has changed. The variables are read at each start, so they do not count."""
    VARIABLES_PATH.touch(mode=0o600)  # the address of a proxy or an index may hold a password
    VARIABLES_PATH.write_text("".join(f"{name}={_quoted(value)}\n" for name, value in variables.items()))
    # With the dash, the agent starts even if that command fails.
    first_line = f"ExecStartPre=-{before_start[0]} {_command_line(before_start[1:])}\n" if before_start else ""
    text = _TEXT.format(before_start=first_line, command=_command_line(command), variables=VARIABLES_PATH)
    if PATH.exists() and PATH.read_text() == text:
        return False
    PATH.parent.mkdir(parents=True, exist_ok=True)
    PATH.write_text(text)
    return True


def restart(*, has_changed: bool) -> None:
    """A reload of systemd can take GPUs away from the owner's running containers, so there is none without need."""
    if has_changed or not _is_enabled():
        system_programs.run("systemctl", "enable", PATH.name)  # which reloads
    system_programs.run("systemctl", "restart", PATH.name)


def stop() -> None:
    if scopes.has_systemd() and PATH.exists():
        system_programs.run("systemctl", "disable", "--now", PATH.name)


def remove() -> None:
    PATH.unlink(missing_ok=True)
    VARIABLES_PATH.unlink(missing_ok=True)


def arguments() -> list[str]:
    """The options that the installed service gives to `gputide agent run`. There are none if it is not installed."""
    command_line = re.search(r"^ExecStart=(.*)", _read(PATH), re.MULTILINE)
    if command_line is None:
        return []
    words = [_unquoted(word).replace("%%", "%").replace("$$", "$") for word in re.findall(_QUOTED, command_line[1])]
    return [word for word in words if word.startswith("--")]


def option(name: str) -> str | None:
    """The value that the installed service gives to an option such as `--state-dir`."""
    values = [word.removeprefix(f"{name}=") for word in arguments() if word.startswith(f"{name}=")]
    return values[-1] if values else None


def variables() -> dict[str, str]:
    pairs = re.findall(rf"^(\w+)={_QUOTED}$", _read(VARIABLES_PATH), re.MULTILINE)
    return {name: _unquoted(value) for name, value in pairs}


def _is_enabled() -> bool:
    return subprocess.run(["systemctl", "is-enabled", PATH.name], capture_output=True, check=False).returncode == 0


def _read(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def _command_line(words: Sequence[str]) -> str:
    return " ".join(_quoted(word).replace("%", "%%").replace("$", "$$") for word in words)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _unquoted(escaped: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], escaped)
