"""A stand-in for the CUDA driver's library, in which a test can make any function fail. See cuda_stub.c."""

import subprocess
from pathlib import Path

from tests.support import needs

# `StubCuda.fail` takes these as well as CUDA's own error codes.
WRONG_ANSWER = 0
CRASH = -1
WAIT = -2


def uuid_of(number):
    return f"GPU-00000000-0000-0000-0000-00000000000{number}"


def build_library(path, fault_file):
    source = Path(__file__).with_name("cuda_stub.c")
    compiler = needs.program("cc", "gcc")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-pthread", f'-DFAULT_FILE="{fault_file}"', "-o", path, source], check=True
    )


class StubCuda:
    """A libcuda for the sandboxes of an agent that is started with `wrapper` and `flags`.

    A sandbox shows only the system's libraries, so the agent gets a view of the system that has this one.
    The tasks' user must be able to read `folder`.
    """

    def __init__(self, folder):
        needs.root("to give an agent its own view of /usr/lib")
        needs.sandbox()
        (folder / "lib").mkdir()
        self._fault_file = folder / "fault"
        build_library(folder / "lib/libcuda.so.1", self._fault_file)
        script = f'mount -t overlay overlay -o lowerdir={folder}/lib:/usr/lib /usr/lib && exec "$@"'
        self.wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
        self.flags = ["--share", str(folder)]
        # With this, the stub of NVML lists the processes that use this library.
        self.env = {"NVML_STUB_CUDA": str(self._fault_file)}

    def fail(self, card, function, code):
        """Make a CUDA function fail with `code` on the card with that number."""
        self._fault_file.write_text(f"{card} {function} {code}\n")

    def mend(self):
        self._fault_file.unlink()

    def take_checkpoint_calls(self):
        """Return the checkpoint functions that have done their work since the last call, such as `Lock`."""
        calls_file = self._fault_file.with_suffix(".calls")
        calls_file.touch()
        calls = calls_file.read_text().split()
        calls_file.unlink()
        return calls
