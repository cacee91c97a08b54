"""What the service's sandbox needs from the system: a user for tasks, and permission to create user namespaces.

Ubuntu gives that permission by a program's path, in an AppArmor profile. A profile for /usr/bin/bwrap would lift the
restriction for every user, and would cancel out Ubuntu's own profile for that path. So tasks get a private copy of
bwrap, which only their user may run.
"""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from gputide.agent.state import installed_versions, system_programs
from gputide.core.errors import GputideError

TASK_USER = "gputide-task"
PRIVATE_BWRAP = installed_versions.ROOT / "libexec/bwrap"
PROFILE_PATH = Path("/etc/apparmor.d/gputide-bwrap")
PROFILE_TEXT = f"""\
# Lets gputide's own copy of bubblewrap make the user namespace that a task's sandbox needs.
abi <abi/4.0>,
include <tunables/global>

profile gputide-bwrap {PRIVATE_BWRAP} flags=(unconfined) {{
  userns,
}}
"""
_RESTRICTION_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def system_restricts_namespaces() -> bool:
    return _RESTRICTION_SETTING.exists() and _RESTRICTION_SETTING.read_text().strip() == "1"


def user_exists(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def require_prerequisites(task_user: str) -> None:
    """Raise if the system lacks something that the installation cannot add by itself."""
    if task_user != TASK_USER and not user_exists(task_user):
        raise GputideError(f"There is no user named {task_user} to run tasks as.")
    if not shutil.which("bwrap"):
        raise GputideError("bubblewrap is not installed. Install that package with apt or dnf.")
    if system_restricts_namespaces() and not shutil.which("apparmor_parser"):
        raise GputideError("This system restricts user namespaces, and lacks apparmor_parser: apt install apparmor.")


def add_task_user() -> None:
    if not user_exists(TASK_USER):
        options = ["--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"]
        system_programs.run("useradd", *options, TASK_USER)


def copy_bwrap(task_user: str) -> None:
    system_programs.run(*copy_bwrap_command(task_user))


def read_installed_profile() -> str | None:
    return PROFILE_PATH.read_text() if PROFILE_PATH.exists() else None


def load_profile_if_needed(text: str) -> None:
    if system_restricts_namespaces():
        PROFILE_PATH.write_text(text)
        system_programs.run("apparmor_parser", "--replace", PROFILE_PATH)


def copy_bwrap_command(task_user: str) -> list[str]:
    """Return the command that makes the private copy. The service runs it at each start, to get security updates."""
    group_id = pwd.getpwnam(task_user).pw_gid
    source = shutil.which("bwrap") or "/usr/bin/bwrap"
    return ["/usr/bin/install", "-D", "--compare", "--mode=750", f"--group={group_id}", source, str(PRIVATE_BWRAP)]


def private_bwrap_for(user: tuple[int, int] | None) -> str | None:
    """Return the path of the private copy, or None if there is none that this user may run."""
    if user is None or not os.access(PRIVATE_BWRAP, os.X_OK):
        return None
    _, group_id = user
    return str(PRIVATE_BWRAP) if PRIVATE_BWRAP.stat().st_gid == group_id else None


def remove() -> None:
    """Remove the profile, the private copy and the user for tasks."""
    if PROFILE_PATH.exists():
        subprocess.run(["apparmor_parser", "--remove", PROFILE_PATH], capture_output=True, check=False)
        PROFILE_PATH.unlink()
    PRIVATE_BWRAP.unlink(missing_ok=True)
    if user_exists(TASK_USER):
        system_programs.run("userdel", TASK_USER)
