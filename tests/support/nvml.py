"""A stand-in for NVIDIA's management library, which shows the cards that a test describes. See nvml_stub.c."""

import subprocess
from pathlib import Path

from tests.support import needs

# A reading with one of these values makes the call fail with that error.
NOT_SUPPORTED = -3
NO_PERMISSION = -4
GPU_IS_LOST = -15
# A load with this value makes the call hang.
HANGS = 999

# These are in the order of the stub's columns.
_IDLE_READINGS = {
    "minor": 0,
    "total": 23028,
    "used": 3,
    "load": 0,
    "milliwatts": 61500,
    "celsius": 41,
    "pid": 0,
    "pid_mib": 0,
    "mig": NOT_SUPPORTED,
    "xid": 0,
}


def card(uuid, name="NVIDIA A10", **readings):
    """Return a card's line for the stub's file. The card is idle, except for the given `readings`."""
    columns = " ".join(str(value) for value in (_IDLE_READINGS | readings).values())
    return f"{uuid} {columns} {name}\n"


def busy_card(uuid, pid):
    """Return the line of a card on which that process uses 4 GB."""
    return card(uuid, used=4000, pid=pid, pid_mib=3990)


def build_library(path, *options):
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run([needs.program("cc", "gcc"), "-shared", "-fPIC", *options, "-o", path, source], check=True)


class StubDriver:
    """A stub library that the real nvidia-ml-py loads in any process that is started with `env`."""

    def __init__(self, folder):
        self._library = folder / "libnvidia-ml.so.1"
        build_library(self._library)
        self._cards_file = folder / "cards"
        self.env = {"LD_LIBRARY_PATH": str(folder), "NVML_STUB": str(self._cards_file)}

    def upgrade_without_a_reboot(self):
        draft = self._library.with_name("draft")
        build_library(draft, "-DUPGRADED")
        draft.replace(self._library)

    def show(self, *cards):
        """Replace the cards, in one step so that no reader sees half of the file."""
        draft = self._cards_file.with_suffix(".draft")
        draft.write_text("".join(cards))
        draft.replace(self._cards_file)

    def unload(self):
        self._cards_file.unlink()
