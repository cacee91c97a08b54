"""Using a way into a task as a person does: at a real terminal, and with OpenSSH."""

import fcntl
import os
import select
import subprocess
import termios

from tests.support import needs
from tests.support.deployment import run_command
from tests.support.waiting import until

SLEEPS = "import time; print('ready'); time.sleep(600)"


def start_task(site, host, script=SLEEPS, **fields):
    task_id = site.borrower.submit(host, script, **{"time_seconds": 3000, "memory_mib": 1024} | fields)
    site.borrower.until(task_id, state="running")
    return task_id


class Terminal:
    """A command that runs on a terminal of its own."""

    def __init__(self, command, **options):
        self._own_end, childs_end = os.openpty()
        self.resize(columns=80, rows=24)
        self.screen = ""
        self.process = subprocess.Popen(
            command,
            stdin=childs_end,
            stdout=childs_end,
            stderr=childs_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(childs_end)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._own_end)

    def type(self, text):
        os.write(self._own_end, text.encode())

    def resize(self, *, columns, rows):
        termios.tcsetwinsize(self._own_end, (rows, columns))

    def expect(self, text, seconds=120):
        """Wait until `text` has been printed, and return all up to it. The next call looks only at what follows."""

        def has_appeared():
            while text not in self.screen and select.select([self._own_end], [], [], 0.1)[0]:
                try:
                    self.screen += os.read(self._own_end, 65536).decode(errors="replace")
                except OSError:
                    raise AssertionError(f"It ended without printing {text!r}:\n{self.screen}") from None
            return text in self.screen

        until(has_appeared, seconds=seconds, every=0.001)
        before, _, self.screen = self.screen.partition(text)
        return before

    def exit_code(self):
        return self.process.wait(60)


class OpenSsh:
    """OpenSSH's programs, with the settings that `gputide ssh-config` prints."""

    def __init__(self, site, folder):
        needs.program("ssh")
        self.config = folder / "ssh_config"
        self.config.write_text(site.cli("ssh-config").stdout)
        self.env = site.cli_environment()

    def command(self, program, *arguments):
        if program == "rsync":
            return [needs.program("rsync"), "-e", f"ssh -F {self.config}", *arguments]
        return [program, "-F", self.config, *arguments]

    def run(self, program, *arguments, **options):
        return run_command(self.command(program, *arguments), env=self.env, **{"input": ""} | options)
