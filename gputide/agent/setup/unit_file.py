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

_UNIT_TEMPLATE = """\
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
_QUOTED_WORD = r'"((?:[^"\\]|\\.)*)"'


def write(command: Sequence[str], before_start: Sequence[str], variables: Mapping[str, str]) -> bool:
    """Write both files, and return whether the unit has changed. Variables do not count: each start reads them."""
    VARIABLES_PATH.touch(mode=0o600)  # The address of a proxy or an index may contain a password.
    VARIABLES_PATH.write_text("".join(f"{name}={_quote(value)}\n" for name, value in variables.items()))
    before_start_line = ""
    if before_start:
        program, *arguments = before_start
        # The dash makes the agent start even if this command fails.
        before_start_line = f"ExecStartPre=-{program} {_format_command(arguments)}\n"
    text = _UNIT_TEMPLATE.format(
        before_start=before_start_line, command=_format_command(command), variables=VARIABLES_PATH
    )
    if PATH.exists() and PATH.read_text() == text:
        return False
    PATH.parent.mkdir(parents=True, exist_ok=True)
    PATH.write_text(text)
    return True


def restart(*, has_changed: bool) -> None:
    """Restart the service. systemd is reloaded only if needed, since that can take GPUs from the owner's containers."""
    if has_changed or not _is_enabled():
        system_programs.run("systemctl", "enable", PATH.name)  # This also reloads systemd.
    system_programs.run("systemctl", "restart", PATH.name)


def stop() -> None:
    if scopes.has_systemd() and PATH.exists():
        system_programs.run("systemctl", "disable", "--now", PATH.name)


def remove() -> None:
    PATH.unlink(missing_ok=True)
    VARIABLES_PATH.unlink(missing_ok=True)


def read_arguments() -> list[str]:
    """Return the options that the installed service gives to `gputide agent run`, if there is such a service."""
    command_line = re.search(r"^ExecStart=(.*)", _read_if_allowed(PATH), re.MULTILINE)
    if command_line is None:
        return []
    words = [
        _unescape(word).replace("%%", "%").replace("$$", "$") for word in re.findall(_QUOTED_WORD, command_line[1])
    ]
    return [word for word in words if word.startswith("--")]


def read_option(name: str) -> str | None:
    """Return the value that the installed service gives to an option such as `--state-dir`."""
    prefix = f"{name}="
    values = [word.removeprefix(prefix) for word in read_arguments() if word.startswith(prefix)]
    return values[-1] if values else None


def read_variables() -> dict[str, str]:
    pairs = re.findall(rf"^(\w+)={_QUOTED_WORD}$", _read_if_allowed(VARIABLES_PATH), re.MULTILINE)
    return {name: _unescape(value) for name, value in pairs}


def _is_enabled() -> bool:
    result = subprocess.run(["systemctl", "is-enabled", PATH.name], capture_output=True, check=False)
    return result.returncode == 0


def _read_if_allowed(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def _format_command(words: Sequence[str]) -> str:
    """Quote words for a unit. systemd would expand a single % or $, so they are doubled."""
    return " ".join(_quote(word).replace("%", "%%").replace("$", "$$") for word in words)


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _unescape(escaped: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], escaped)
