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


@contextmanager
def engine(name):
    """Yield the variables under which `name` on the PATH is this engine."""
    needs.root("to run a container engine")
    program, busybox = needs.program("dockerd" if name == "docker" else name), needs.program("busybox")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-")))
        names = {"program": program, "folder": folder, "group": f"gputide-test-{secrets.token_hex(4)}"}
        stack.callback(_remove_cgroups, names["group"])
        if name == "podman":
            (folder / name).write_text(_PODMAN.format(**names))
            (folder / name).chmod(0o755)
            variables = {"PATH": f"{folder}:{os.environ['PATH']}"}
        else:
            variables = {"DOCKER_HOST": f"unix://{folder}/socket"}
            log = stack.enter_context((folder / "log").open("wb"))
            command = ["unshare", "--mount", "--net", "sh", "-c", _DOCKERD.format(**names)]
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            until(lambda: daemon.poll() is not None or call(name, variables, "version", check=False).returncode == 0)
            assert daemon.poll() is None, (folder / "log").read_text()
        call(name, variables, "import", _busybox_tar(folder, busybox), IMAGE)
        yield variables


def call(name, variables, *arguments, check=True):
    done = subprocess.run([name, *arguments], env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return done


def _busybox_tar(folder, busybox):
    programs = folder / "image/bin"
    programs.mkdir(parents=True)
    shutil.copy(busybox, programs / "busybox")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (programs / applet).symlink_to("busybox")
    with tarfile.open(folder / "image.tar", "w") as tar:
        tar.add(programs, "bin")
    return folder / "image.tar"


def _remove_cgroups(group):
    for top in [*Path("/sys/fs/cgroup").glob(f"*/{group}"), Path("/sys/fs/cgroup", group)]:
        for path, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                Path(path).rmdir()
