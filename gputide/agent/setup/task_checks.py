"""The parts of the self-test that each run one small task, and say what it met."""

import time
from pathlib import Path

from gputide.agent.environment import probe_scripts
from gputide.agent.environment.isolation import Isolation, Unconfined
from gputide.agent.environment.probe_scripts import Trial
from gputide.core.protocol import Finding

_STUBBORN = """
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
# Triton does much the same for torch.compile.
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


def ending(isolation: Isolation, state_dir: Path) -> Finding:
    with probe_scripts.started(isolation, state_dir, Trial(_STUBBORN)) as (folder, supervisor):
        pulse = folder.work / "pulse"
        while not pulse.exists() and supervisor.poll() is None:
            time.sleep(0.01)
        if not pulse.exists():
            return Finding("ending", False, "A test task did not start.")
        asked = time.monotonic()
        folder.give_notice(0)
        supervisor.wait(probe_scripts.MAX_SECONDS)
        took = time.monotonic() - asked
        size = pulse.stat().st_size
        time.sleep(0.2)
        if pulse.stat().st_size != size:
            return Finding("ending", False, "A test task went on after it was ended.")
    caveat = ", though one that killed its supervisor could escape" if isinstance(isolation, Unconfined) else ""
    return Finding("ending", True, f"A task that ignores SIGTERM and daemonises was gone in {took:.2f} s{caveat}.")


def resuming(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Trial(_SAVE_A_FILE, resumable=True))
    if not result.succeeded:
        return Finding("resuming", False, f"A resumable task could not run: {result.last_line}")
    return Finding("resuming", True, "A resumable task ran, and its files were watched.")


def memory_limit(isolation: Isolation, state_dir: Path) -> Finding:
    if "memory" not in isolation.cgroups.enforced:
        return Finding("memory limit", True, "It was not tested, since this agent cannot enforce it.", unknown=True)
    result = probe_scripts.run(isolation, state_dir, Trial(_TAKE_TOO_MUCH_MEMORY, memory_mib=_MEMORY_LIMIT_MIB))
    if not result.status.out_of_memory:
        return Finding("memory limit", False, f"A task was not stopped at {_MEMORY_LIMIT_MIB} MiB: {result.last_line}")
    return Finding("memory limit", True, f"A task was stopped at its {_MEMORY_LIMIT_MIB} MiB.")


def open_files(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Trial(_COUNT_OPEN_FILES))
    if not result.succeeded:
        return Finding("open files", False, result.last_line)
    return Finding("open files", True, f"A task may have {int(result.last_line):,} files open.")


def compiler(isolation: Isolation, state_dir: Path) -> Finding:
    result = probe_scripts.run(isolation, state_dir, Trial(_BUILD_A_MODULE))
    if not result.succeeded:
        return Finding("compiler", False, f"torch.compile will not work on a GPU. {result.last_line}")
    return Finding("compiler", True, result.last_line)
