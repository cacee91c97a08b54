import subprocess
from pathlib import Path

from tests.support import needs

NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST = -3, -4, -15
HANGS = 999
IDLE = {"minor": 0, "total": 23028, "used": 3, "load": 0, "milliwatts": 61500, "celsius": 41}


def card(uuid, name="NVIDIA A10", **readings):
    columns = IDLE | {"pid": 0, "pid_mib": 0, "mig": NOT_SUPPORTED, "xid": 0} | readings
    return f"{uuid} {' '.join(map(str, columns.values()))} {name}\n"


def build_library(path, *options):
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run([needs.program("cc", "gcc"), "-shared", "-fPIC", *options, "-o", path, source], check=True)


class StubDriver:
    """The real nvidia-ml-py loads this in any process that is started with `env`."""

    def __init__(self, folder):
        self._library = folder / "libnvidia-ml.so.1"
        build_library(self._library)
        self._cards = folder / "cards"
        self.env = {"LD_LIBRARY_PATH": str(folder), "NVML_STUB": str(self._cards)}

    def upgrade_without_a_reboot(self):
        draft = self._library.with_name("draft")
        build_library(draft, "-DUPGRADED")
        draft.replace(self._library)

    def show(self, *cards):
        draft = self._cards.with_suffix(".draft")
        draft.write_text("".join(cards))
        draft.replace(self._cards)

    def unload(self):
        self._cards.unlink()
