"""A machine in QEMU, which reaches nothing but some ports on this machine's loopback. It needs no KVM."""

import shlex
import subprocess

from tests.support import needs
from tests.support.deployment import Process
from tests.support.servers import free_port
from tests.support.waiting import until

# An address of QEMU's own inner network, which is connected to no other.
OUTSIDE = "198.51.100.100"
_BOOT_SECONDS = 600


class VirtualMachine:
    def __init__(self, image, folder, mirror_url, ports):
        """Inside it, each of `ports` at OUTSIDE leads to the same port on this machine's loopback."""
        self._key = folder / "key"
        self._ssh_port = free_port()
        subprocess.run([needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)
        image.write_disk(folder / "disk", self._key.with_suffix(".pub").read_text(), mirror_url)

        relay = needs.program("socat")
        network = [
            "user",
            "id=lan",
            "net=198.51.100.0/24",
            "restrict=on",
            f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22",
        ]
        network += [f"guestfwd=tcp:{OUTSIDE}:{port}-cmd:{relay} -lf/dev/null - TCP:127.0.0.1:{port}" for port in ports]
        command = [
            *(needs.program("qemu-system-x86_64"), "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"),
            *("-display", "none", "-monitor", "none", "-serial", f"file:{folder}/console.txt"),
            *("-kernel", image.kernel, "-initrd", image.initrd, "-append", "root=/dev/nvme0n1 rw console=ttyS0"),
            *("-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", "nvme,drive=disk,serial=gputide"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=lan,romfile="),
        ]
        self._qemu = Process(command, None, folder / "qemu.txt")

    def close(self):
        self._qemu.kill()

    def await_boot(self, other_than=""):
        """Return the id of the boot."""

        def boot_id():
            assert self._qemu.is_alive()
            answer = self.attempt("cat /proc/sys/kernel/random/boot_id").stdout
            return answer if answer.strip().count("-") == 4 and answer != other_than else None

        return until(boot_id, _BOOT_SECONDS, every=2)

    def reboot(self):
        before = self.await_boot()
        self.attempt("sudo reboot")
        self.await_boot(other_than=before)

    def run(self, command):
        """Type a command that must succeed, as the machine's owner. Return all that it prints."""
        done = self.attempt(command)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def attempt(self, command):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([*self._ssh(), command], text=True, timeout=1800, **streams)

    def run_in_a_terminal(self, command):
        """As `run`, with an owner who says yes to each question."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
        said = b""
        answers = 0
        with subprocess.Popen(
            [*self._ssh("RequestTTY=force"), f"timeout --foreground 1800 sh -c {shlex.quote(command)}"], **streams
        ) as ssh:
            while part := ssh.stdout.read(65536):
                said += part
                if said.count(b"[y/N]") > answers:
                    ssh.stdin.write(b"y\r")
                    answers += 1
        assert ssh.returncode == 0, said.decode()
        return said.decode()

    def _ssh(self, *settings):
        settings += ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=QUIET", "ConnectTimeout=30")
        options = [f"-o{setting}" for setting in settings]
        return ["ssh", "-F", "none", "-i", self._key, "-p", str(self._ssh_port), *options, "olga@127.0.0.1"]
