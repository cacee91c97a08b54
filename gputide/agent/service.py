"""Setting the agent up as a system service, and taking it off again.

The agent runs as root, which is what lets it hold tasks to their limits. Tasks run as a user that has nothing else.
"""

import os
import pwd
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gputide.agent import caches, disk, spare
from gputide.agent.disk import AttemptFolder
from gputide.core.errors import GputideError

TASK_USER = "gputide-task"
UNIT = Path("/etc/systemd/system/gputide-agent.service")
_VARIABLES = Path("/etc/gputide-agent.env")
_PROFILE = Path("/etc/apparmor.d/gputide-bwrap")
_VENV = Path("/opt/gputide-agent")
_KEPT_VARIABLES = (
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "HF_ENDPOINT"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "GPUTIDE_CA_FILE"),
)

_UNIT_TEXT = """\
[Unit]
Description=gputide agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={command}
EnvironmentFile={variables}
Restart=always
RestartSec=10
# Supervisors keep tasks' stop times, and must outlive a restart of the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
"""
_PROFILE_TEXT = """\
# Lets bubblewrap make the user namespace that gputide's sandbox needs.
abi <abi/4.0>,
include <tunables/global>

profile gputide-bwrap /usr/bin/bwrap flags=(unconfined) {
  userns,
}
"""


def require_root() -> None:
    if os.geteuid() != 0:
        raise GputideError("This changes the system, so run it with sudo.")


def plan(state_dir: Path) -> list[str]:
    return [
        f"add the system user {TASK_USER}, whom tasks run as",
        *([f"add {_PROFILE}, which lets bubblewrap make user namespaces"] if _restricts_namespaces() else []),
        f"keep its state in {state_dir}",
        f"write {UNIT} and {_VARIABLES}, and start the agent as root, now and at each boot",
    ]


def prepare_sandbox() -> None:
    if not _has_task_user():
        _run("useradd", "--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin", TASK_USER)
    if _restricts_namespaces():
        _PROFILE.write_text(_PROFILE_TEXT)
        _run("apparmor_parser", "--replace", str(_PROFILE))


def start(arguments: Sequence[str], package_index: str | None) -> bool:
    """Return False where there is no systemd to start the unit."""
    _VARIABLES.touch(mode=0o600)  # the address of a proxy or an index may hold a password
    kept = {name: value for name, value in os.environ.items() if name.upper() in _KEPT_VARIABLES}
    kept |= {"GPUTIDE_PACKAGE_INDEX": package_index} if package_index else {}
    _VARIABLES.write_text("".join(f"{name}={_quoted(value)}\n" for name, value in kept.items()))
    words = [sys.executable, "-m", "gputide", "agent", "run", *arguments]
    command = " ".join(_quoted(word).replace("%", "%%").replace("$", "$$") for word in words)
    UNIT.parent.mkdir(parents=True, exist_ok=True)
    UNIT.write_text(_UNIT_TEXT.format(command=command, variables=_VARIABLES))
    if _has_systemd():
        _run("systemctl", "daemon-reload")
        _run("systemctl", "enable", UNIT.name)
        _run("systemctl", "restart", UNIT.name)
    return _has_systemd()


def uninstall(state_dir: Path) -> None:
    if _has_systemd() and UNIT.exists():
        _run("systemctl", "disable", "--now", UNIT.name)
    if state_dir.is_dir():
        _clear(state_dir)
    if _PROFILE.exists():
        subprocess.run(["apparmor_parser", "--remove", _PROFILE], capture_output=True, check=False)
    for path in (UNIT, _VARIABLES, _PROFILE):
        path.unlink(missing_ok=True)
    if _has_task_user():
        _run("userdel", TASK_USER)
    for made in ("/run/gputide", "/sys/fs/cgroup/gputide"):
        with suppress(OSError):
            Path(made).rmdir()
    disk.remove_tree(_VENV)


def installed_state_dir() -> Path | None:
    found = re.search(r'"--state-dir=([^"\\]+)"', UNIT.read_text()) if UNIT.exists() else None
    return Path(found[1].replace("%%", "%").replace("$$", "$")) if found else None


def _clear(state_dir: Path) -> None:
    """Only what is the agent's, since its owner may keep other things there."""
    if disk.take_lock(state_dir / "agent.lock") is None:
        raise GputideError(f"An agent is still running with {state_dir}. Stop it first.")
    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
    for name in (caches.FOLDER_NAME, spare.FOLDER_NAME, "identity.json", "reclaim.json", "agent.lock"):
        disk.remove_tree(state_dir / name)
    for folder in (state_dir / "attempts", state_dir):
        with suppress(OSError):
            folder.rmdir()


def _restricts_namespaces() -> bool:
    switch = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    return switch.exists() and switch.read_text().strip() == "1"


def _has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _has_task_user() -> bool:
    return any(account.pw_name == TASK_USER for account in pwd.getpwall())


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GputideError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
