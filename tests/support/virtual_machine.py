"""A virtual machine in QEMU, which reaches only some ports on this machine's loopback. It needs no KVM."""

import shlex
import subprocess

from tests.support import needs
from tests.support.deployment import Process
from tests.support.servers import free_port

# The address at which the virtual machine finds this one. It is in QEMU's inner network, which leads nowhere else.
OUTSIDE = "198.51.100.100"
_BOOT_SECONDS = 600
_COMMAND_SECONDS = 1800


class VirtualMachine:
    def __init__(self, image, folder, mirror_url, ports):
        """Boot a `HostImage`. Inside, each of `ports` at OUTSIDE leads to that port on this machine's loopback."""
        self._key = folder / "key"
        self._ssh_port = free_port()
        subprocess.run([needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)
        image.write_disk(folder / "disk", self._key.with_suffix(".pub").read_text(), mirror_url)

        command = [needs.program("qemu-system-x86_64")]
        command += ["-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"]
        command += ["-display", "none", "-monitor", "none", "-serial", f"file:{folder}/console.txt"]
        command += ["-kernel", image.kernel, "-initrd", image.initrd, "-append", "root=/dev/nvme0n1 rw console=ttyS0"]
        command += ["-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe"]
        command += ["-device", "nvme,drive=disk,serial=gputide"]
        command += ["-netdev", self._network(ports), "-device", "virtio-net-pci,netdev=lan,romfile="]
        self._qemu = Process(command, env=None, log=folder / "qemu.txt")

    def _network(self, ports):
        socat = needs.program("socat")
        options = [
            "user",
            "id=lan",
            "net=198.51.100.0/24",
            "restrict=on",
            f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22",
        ]
        options += [f"guestfwd=tcp:{OUTSIDE}:{port}-cmd:{socat} -lf/dev/null - TCP:127.0.0.1:{port}" for port in ports]
        return ",".join(options)

    def close(self):
        self._qemu.kill()

    def await_boot(self, other_than=""):
        """Wait until the machine answers with a boot id other than the given one, and return that id."""

        def new_boot_id():
            answer = self.try_run("cat /proc/sys/kernel/random/boot_id").stdout
            is_uuid = answer.count("-") == 4
            return answer if is_uuid and answer != other_than else None

        return self._qemu.until(new_boot_id, seconds=_BOOT_SECONDS, every=2)

    def reboot(self):
        old_boot_id = self.await_boot()
        self.try_run("sudo reboot")
        self.await_boot(other_than=old_boot_id)

    def run(self, command):
        """Run a shell command as the machine's owner. It must succeed. Return all that it prints."""
        result = self.try_run(command)
        assert result.returncode == 0, result.stdout
        return result.stdout

    def try_run(self, command):
        """Run a shell command as the machine's owner. It is allowed to fail."""
        return subprocess.run(
            [*self._ssh(), command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_COMMAND_SECONDS,
        )

    def run_in_a_terminal(self, command):
        """Like `run`, but in a terminal, and answer yes to each question."""
        limited_command = f"timeout --foreground {_COMMAND_SECONDS} sh -c {shlex.quote(command)}"
        output = b""
        answers = 0
        with subprocess.Popen(
            [*self._ssh("RequestTTY=force"), limited_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as ssh:
            while chunk := ssh.stdout.read(65536):
                output += chunk
                if output.count(b"[y/N]") > answers:
                    ssh.stdin.write(b"y\r")
                    answers += 1
        assert ssh.returncode == 0, output.decode()
        return output.decode()

    def _ssh(self, *settings):
        settings += ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=QUIET", "ConnectTimeout=30")
        options = [f"-o{setting}" for setting in settings]
        return ["ssh", "-F", "none", "-i", self._key, "-p", str(self._ssh_port), *options, "olga@127.0.0.1"]
