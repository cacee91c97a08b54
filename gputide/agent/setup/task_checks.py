"""The parts of the self-test that each run one small task, and say what it met."""

import time
from pathlib import Path

from gputide.agent.environment import probe_scripts
from gputide.agent.environment.isolation import Isolation, Unconfined
from gputide.agent.environment.probe_scripts import Probe
from gputide.core.protocol import Finding

_POLL_SECONDS = 0.01
_SURVIVAL_WAIT_SECONDS = 0.2

# This script ignores SIGTERM, and leaves a daemon that keeps appending to a file.
_RESIST_ENDING = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        while True:
            with open("pulse", "a") as file:
                file.write(".")
            time.sleep(0.01)
    os._exit(0)
time.sleep(60)
"""
_SAVE_A_FILE = "import pathlib; pathlib.Path('checkpoint').write_text('step 1')"
_COUNT_OPEN_FILES = "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])"
_MEMORY_LIMIT_MIB = 64
_TAKE_TOO_MUCH_MEMORY = f"b'x' * {4 * _MEMORY_LIMIT_MIB} * 2**20"
# Triton builds and loads a C module in much the same way for torch.compile.
_BUILD_A_MODULE = """
import ctypes, pathlib, platform, shutil, subprocess, sys, sysconfig
headers = pathlib.Path(sysconfig.get_path("include"))
compiler = shutil.which("gcc") or shutil.which("clang")
if not compiler:
    sys.exit("There is no C compiler. Install the package gcc.")
if not (headers / "Python.h").exists():
    sys.exit(f"{headers} has no Python.h. Install that Python's -dev or -devel package.")
pathlib.Path("module.c").write_text("#include <Python.h>\\nint answer(void) { return PY_MAJOR_VERSION; }")
subprocess.run([compiler, "-shared", "-fPIC", f"-I{headers}", "-o", "module.so", "module.c"], check=True)
ctypes.CDLL("./module.so").answer()
print(f"A task built and loaded a module for its Python {platform.python_version()}, with {compiler}.")
"""


def check_ending(isolation: Isolation, state_dir: Path) -> Finding:
    with probe_scripts.started(isolation, state_dir, Probe(_RESIST_ENDING)) as (folder, supervisor):
        pulse_file = folder.work / "pulse"
        while not pulse_file.exists() and supervisor.poll() is None:
            time.sleep(_POLL_SECONDS)
        if not pulse_file.exists():
            return Finding("ending", ok=False, detail="A test task did not start.")
        notice_at = time.monotonic()
        folder.give_notice(0)
        supervisor.wait(probe_scripts.MAX_SECONDS)
        ending_seconds = time.monotonic() - notice_at
        size_at_end = pulse_file.stat().st_size
        time.sleep(_SURVIVAL_WAIT_SECONDS)
        if pulse_file.stat().st_size != size_at_end:
            return Finding("ending", ok=False, detail="A test task went on after it was ended.")
    caveat = ", though one that killed its supervisor could escape" if isinstance(isolation, Unconfined) else ""
    return Finding(
        "ending",
        ok=True,
        detail=f"A task that ignores SIGTERM and daemonises was gone in {ending_seconds:.2f} s{caveat}.",
    )


def check_resuming(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Probe(_SAVE_A_FILE, resumable=True))
    if not result.succeeded:
        return Finding("resuming", ok=False, detail=f"A resumable task could not run: {result.last_line}")
    return Finding("resuming", ok=True, detail="A resumable task ran, and its files were watched.")


def check_memory_limit(isolation: Isolation, state_dir: Path) -> Finding:
    if "memory" not in isolation.cgroups.enforced:
        return Finding(
            "memory limit", ok=True, detail="It was not tested, since this agent cannot enforce it.", unknown=True
        )
    result = probe_scripts.run(isolation, state_dir, Probe(_TAKE_TOO_MUCH_MEMORY, memory_mib=_MEMORY_LIMIT_MIB))
    if not result.status.out_of_memory:
        return Finding(
            "memory limit", ok=False, detail=f"A task was not stopped at {_MEMORY_LIMIT_MIB} MiB: {result.last_line}"
        )
    return Finding("memory limit", ok=True, detail=f"A task was stopped at its {_MEMORY_LIMIT_MIB} MiB.")


def check_open_files(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Probe(_COUNT_OPEN_FILES))
    if not result.succeeded:
        return Finding("open files", ok=False, detail=result.last_line)
    return Finding("open files", ok=True, detail=f"A task may have {int(result.last_line):,} files open.")


def check_compiler(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Probe(_BUILD_A_MODULE))
    if not result.succeeded:
        return Finding("compiler", ok=False, detail=f"torch.compile will not work on a GPU. {result.last_line}")
    return Finding("compiler", ok=True, detail=result.last_line)
