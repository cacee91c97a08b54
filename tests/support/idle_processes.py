"""Real processes for the stub driver to show on a card: a holder's, an owner's or a stranger's."""

import getpass
import os
import subprocess
from contextlib import contextmanager

# Only root can start a process under another account. Without root, every process belongs to the holder.
CAN_SWITCH_USER = os.geteuid() == 0
HOLDER_ACCOUNT = "daemon" if CAN_SWITCH_USER else getpass.getuser()


@contextmanager
def idle_process(user=None):
    with subprocess.Popen(["sleep", "600"], user=user) as process:
        try:
            yield process
        finally:
            process.kill()


def holders_process():
    return idle_process(HOLDER_ACCOUNT if CAN_SWITCH_USER else None)
