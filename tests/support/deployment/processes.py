"""Running commands, to their end or in the background."""

import os
import subprocess
import sys

from tests.support.waiting import until

GPUTIDE = [sys.executable, "-m", "gputide"]
TIMEOUT_SECONDS = 90


def clean_environment(**variables):
    """Return this process's environment without its settings for gputide and Django, and with `variables` added."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GPUTIDE_", "DJANGO_"))}
    return inherited | variables


def run_command(command, *, timeout=TIMEOUT_SECONDS, **options):
    """Run a command to its end and capture its output as text. It is allowed to fail."""
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


class Process:
    """A background process that appends its output to the file `log`. It can be killed and started again."""

    def __init__(self, command, env, log):
        self.command = command
        self.env = env
        self.log = log
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, cwd=self.log.parent)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def restart(self):
        self.kill()
        self.start()

    def until(self, condition, **options):
        """Wait for a condition. If the process exits first, fail at once and show its log."""

        def check():
            assert self.popen.poll() is None, self.log.read_text()
            return condition()

        return until(check, **options)
