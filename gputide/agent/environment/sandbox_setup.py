"""What the service's sandbox needs of the system: a user for tasks, and permission to make user namespaces.

Ubuntu grants that permission by a program's path, in an AppArmor profile. One for /usr/bin/bwrap would lift the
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
PROFILE = Path("/etc/apparmor.d/gputide-bwrap")
PROFILE_TEXT = f"""\
# Lets gputide's own copy of bubblewrap make the user namespace that a task's sandbox needs.
abi <abi/4.0>,
include <tunables/global>

profile gputide-bwrap {PRIVATE_BWRAP} flags=(unconfined) {{
  userns,
}}
"""
_RESTRICTION_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def restricts_namespaces() -> bool:
    return _RESTRICTION_SWITCH.exists() and _RESTRICTION_SWITCH.read_text().strip() == "1"


def has_user(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def require_parts(task_user: str) -> None:
    if task_user != TASK_USER and not has_user(task_user):
        raise GputideError(f"There is no user named {task_user} to run tasks as.")
    if not shutil.which("bwrap"):
        raise GputideError("bubblewrap is not installed. Install that package with apt or dnf.")
    if restricts_namespaces() and not shutil.which("apparmor_parser"):
        raise GputideError("This system restricts user namespaces, and lacks apparmor_parser: apt install apparmor.")


def add_task_user() -> None:
    if not has_user(TASK_USER):
        options = ["--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"]
        system_programs.run("useradd", *options, TASK_USER)


def copy_bwrap(task_user: str) -> None:
    system_programs.run(*copy_command(task_user))


def installed_profile() -> str | None:
    return PROFILE.read_text() if PROFILE.exists() else None


def load_profile(text: str) -> None:
    """Only where the system needs one."""
    if restricts_namespaces():
        PROFILE.write_text(text)
        system_programs.run("apparmor_parser", "--replace", PROFILE)


def copy_command(task_user: str) -> list[str]:
    """The service runs this at each start too, so that the copy gets the system's security updates."""
    group_id = pwd.getpwnam(task_user).pw_gid
    source = shutil.which("bwrap") or "/usr/bin/bwrap"
    return ["/usr/bin/install", "-D", "--compare", "--mode=750", f"--group={group_id}", source, str(PRIVATE_BWRAP)]


def private_bwrap_for(user: tuple[int, int] | None) -> str | None:
    """None unless there is a copy, and it is this user's to run."""
    if user and os.access(PRIVATE_BWRAP, os.X_OK) and PRIVATE_BWRAP.stat().st_gid == user[1]:
        return str(PRIVATE_BWRAP)
    return None


def remove() -> None:
    if PROFILE.exists():
        subprocess.run(["apparmor_parser", "--remove", PROFILE], capture_output=True, check=False)
        PROFILE.unlink()
    PRIVATE_BWRAP.unlink(missing_ok=True)
    if has_user(TASK_USER):
        system_programs.run("userdel", TASK_USER)
