"""Real Podman and Docker, each with a store and cgroups of its own, and one image imported from BusyBox."""

import os
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import needs
from tests.support.deployment import run_command
from tests.support.waiting import until

IMAGE = "localhost/busybox:test"

_PODMAN = """#!/bin/sh
verb=$1; shift
[ "$verb" = create ] && set -- --cgroup-parent /{group} --ulimit nofile=1024:1024 --ulimit nproc=8192:8192 "$@"
exec {program} --root {folder}/store --runroot {folder}/run --tmpdir {folder}/tmp --storage-driver vfs \\
    --runtime runc --cgroup-manager cgroupfs --events-backend none "$verb" "$@"
"""
_DOCKERD = """mount -t tmpfs run /run && exec {program} --host unix://{folder}/socket --data-root {folder}/store \
--exec-root {folder}/run --pidfile {folder}/pid --cgroup-parent /{group} --exec-opt native.cgroupdriver=cgroupfs \
--storage-driver vfs --bridge none --iptables=false --ip-forward=false --ip-masq=false"""


class Engine:
    """A container engine. In a process that is started with `env`, the command `name` uses it."""

    def __init__(self, name, env):
        self.name = name
        self.env = env
        self.agent_flags = ["--containers", name, "--registry", "localhost"]

    def is_ready(self):
        return self._try("version").returncode == 0

    def run(self, *arguments):
        """Run one of the engine's commands, which must succeed. Return its standard output."""
        result = self._try(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _try(self, *arguments):
        return run_command([self.name, *arguments], env=os.environ | self.env)


@contextmanager
def running_engine(name):
    """Yield an `Engine` that has IMAGE. `name` is "podman" or "docker"."""
    needs.root("to run a container engine")
    program = needs.program("dockerd" if name == "docker" else name)
    busybox = needs.program("busybox")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-")))
        group = f"gputide-test-{secrets.token_hex(4)}"
        stack.callback(_remove_cgroups, group)
        if name == "podman":
            engine = _wrap_podman(program, folder, group)
        else:
            engine = stack.enter_context(_running_docker(program, folder, group))
        engine.run("import", _pack_busybox(folder, busybox), IMAGE)
        yield engine


def _wrap_podman(program, folder, group):
    wrapper = folder / "podman"
    wrapper.write_text(_PODMAN.format(program=program, folder=folder, group=group))
    wrapper.chmod(0o755)
    return Engine("podman", {"PATH": f"{folder}:{os.environ['PATH']}"})


@contextmanager
def _running_docker(program, folder, group):
    engine = Engine("docker", {"DOCKER_HOST": f"unix://{folder}/socket"})
    script = _DOCKERD.format(program=program, folder=folder, group=group)
    command = ["unshare", "--mount", "--net", "sh", "-c", script]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as daemon:
        try:
            until(lambda: daemon.poll() is not None or engine.is_ready())
            assert daemon.poll() is None, (folder / "log").read_text()
            yield engine
        finally:
            daemon.terminate()


def _pack_busybox(folder, busybox):
    programs = folder / "image/bin"
    programs.mkdir(parents=True)
    shutil.copy(busybox, programs / "busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    for applet in set(applets) - {"busybox"}:
        (programs / applet).symlink_to("busybox")
    with tarfile.open(folder / "image.tar", "w") as tar:
        tar.add(programs, "bin")
    return folder / "image.tar"


def _remove_cgroups(group):
    cgroups = Path("/sys/fs/cgroup")
    # Version 1 of cgroups has a tree for each controller, and version 2 has a single tree.
    for top in [*cgroups.glob(f"*/{group}"), cgroups / group]:
        for path, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                Path(path).rmdir()
