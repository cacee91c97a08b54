"""A stock Debian with systemd, sudo and sshd, stubs in place of NVIDIA's driver, and nothing of gputide."""

import shutil
import subprocess

from tests.support import cuda, needs, nvml

_STOCK_PACKAGES = [
    "linux-image-cloud-amd64",
    "systemd",
    "systemd-sysv",
    "udev",
    "dbus",
    "apparmor",
    "kmod",
    "procps",
    "sudo",
    "openssh-server",
    "curl",
    "ca-certificates",
    "iproute2",
    "python3",
]
# The virtual machine cannot reach Debian's mirrors, so the test serves these packages and their dependencies.
_MIRRORED_PACKAGES = ["bubblewrap", "slirp4netns", "gcc", "libc6-dev", "python3-venv", "python3-dev"]
# The driver makes these device nodes at boot. As on a real server, /dev/nvidia-uvm is left to the first CUDA program.
_NODES_AT_BOOT = "".join(f"c /dev/{name} 0666 root root - 1:3\n" for name in ("nvidiactl", "nvidia0", "nvidia1"))
_NVIDIA_MODPROBE = """#!/bin/sh
if [ "$1" = --unified-memory ]; then
    mknod -m 666 /dev/nvidia-uvm c 1 3
fi
"""


def _run(*command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout


class HostImage:
    """A Debian system and a mirror of some packages for it. Both are downloaded once, and kept in `cache`."""

    def __init__(self, suite, cache):
        needs.root("to make a Debian system")
        self.root = cache / suite / "root"
        self.mirror = cache / suite / "mirror"
        self._suite = suite
        if not (self.mirror / "Packages").exists():
            shutil.rmtree(cache / suite, ignore_errors=True)
            self._download()
        (self.kernel,) = self.root.glob("boot/vmlinuz-*")
        (self.initrd,) = self.root.glob("boot/initrd.img-*")

    def _download(self):
        self.mirror.mkdir(parents=True)
        packages = _STOCK_PACKAGES if self._suite == "bookworm" else [*_STOCK_PACKAGES, "sudo-rs"]
        include = f"--include={','.join(packages)}"
        _run(needs.program("debootstrap"), "--variant=minbase", include, self._suite, self.root)
        self._chroot("useradd", "--create-home", "--groups=sudo", "olga")
        self._chroot("apt-get", "clean")
        self._chroot("apt-get", "update")
        self._chroot("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *_MIRRORED_PACKAGES)
        for package in self.root.glob("var/cache/apt/archives/*.deb"):
            package.rename(self.mirror / package.name.replace("%3a", "_"))
        listing = _run(needs.program("apt-ftparchive"), "packages", ".", cwd=self.mirror)
        (self.mirror / "Packages").write_bytes(listing)

    def write_disk(self, path, public_key, mirror_url):
        """Write a disk image at `path`, in which the user olga can log in with the key and use sudo."""
        libraries = self.root / "usr/lib/x86_64-linux-gnu"
        nvml.build_library(libraries / "libnvidia-ml.so.1", "-Wl,-soname,libnvidia-ml.so.1")
        cuda.build_library(libraries / "libcuda.so.1", "/nonexistent")
        self._chroot("ldconfig")
        files = {
            "etc/nvml-stub": "".join(nvml.card(cuda.uuid_of(number), minor=number) for number in range(2)),
            "etc/tmpfiles.d/nvidia.conf": _NODES_AT_BOOT,
            "usr/bin/nvidia-modprobe": _NVIDIA_MODPROBE,
            "etc/hostname": "lab-1\n",
            "etc/hosts": "127.0.0.1 localhost lab-1\n",
            "etc/resolv.conf": "",
            "etc/systemd/network/lan.network": "[Match]\nName=en*\n[Network]\nDHCP=ipv4\n",
            "etc/apt/sources.list": f"deb [trusted=yes] {mirror_url} ./\n",
            "etc/sudoers.d/olga": "olga ALL=(ALL) NOPASSWD: ALL\n",
            "home/olga/.ssh/authorized_keys": public_key,
        }
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        (self.root / "usr/bin/nvidia-modprobe").chmod(0o755)
        self._chroot("systemctl", "enable", "systemd-networkd")
        _run(needs.program("mke2fs"), "-q", "-t", "ext4", "-d", self.root, path, "12G")

    def _chroot(self, *command):
        _run("chroot", self.root, *command, env={"PATH": "/usr/sbin:/usr/bin"})
