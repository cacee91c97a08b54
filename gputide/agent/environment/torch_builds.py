"""Choosing a build of PyTorch that works with a host's driver and cards.

Since 2.11, the package index's own `torch` is built for CUDA 13, which needs driver 580 and compute capability 7.5.
With an older driver a script finds no GPU, and with an older card its first kernel fails. The figures here are those of
PyTorch's CUDA support matrix.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gputide.core.protocol import GpuReport
from gputide.core.requirements import Requirements

AUTO = "auto"
AS_THE_INDEX_HAS_IT = "index"

_CUDA_13_DRIVER = 580
_CUDA_12_DRIVER = 525
# The compute capability with which each generation of GPUs begins.
_VOLTA = 7.0
_TURING = 7.5
_BLACKWELL = 10.0


@dataclass(frozen=True)
class TorchBuild:
    """One way to get PyTorch. With neither field set, it is the newest that the package index has.

    Its repr is part of the key of cached environments, so renaming the class or a field makes hosts build them again.
    """

    backend: str = ""
    """uv's name for one of PyTorch's own indexes, such as `cu126`."""
    older_than: str = ""
    """The first release whose build on the package index does not work here."""

    def __str__(self) -> str:
        if self.backend:
            return f"the {self.backend} build from PyTorch's own index"
        if self.older_than:
            return f"a release before {self.older_than} from the package index"
        return "the package index's own build"


ANY = TorchBuild()


def choose(gpus: Sequence[GpuReport], setting: str, *, has_own_index: bool) -> list[TorchBuild]:
    """Return the builds to try, in order. If the owner has named a package index, `auto` uses no other."""
    if setting == AS_THE_INDEX_HAS_IT:
        return [ANY]
    if setting != AUTO:
        return [TorchBuild(backend=setting)]

    lendable = [gpu for gpu in gpus if not gpu.fault] or gpus
    driver = min(map(_driver_branch, lendable), default=_CUDA_13_DRIVER)
    capabilities = [gpu.compute_capability for gpu in lendable if gpu.compute_capability]
    oldest = min(capabilities, default=_TURING)
    newest = max(capabilities, default=_TURING)
    if driver >= _CUDA_13_DRIVER and oldest >= _TURING:
        return [ANY]

    older_release = TorchBuild(older_than=_first_unsuitable_release(driver, oldest, newest))
    backend = _suitable_backend(driver, oldest, newest)
    if has_own_index or not backend:
        return [older_release]
    # PyTorch's index for one version of CUDA has only some releases, and a project may pin another.
    return [TorchBuild(backend=backend), older_release]


def adapt_to_project(builds: list[TorchBuild], needs: Requirements) -> list[TorchBuild]:
    """Return the host's builds, as far as the project leaves the choice to the host."""
    if needs.choose_their_own_torch:
        return [ANY]
    if needs.name_an_index:
        # A backend would override the project's index, which may also have a suitable build of a newer release.
        older_releases = [build for build in builds if build.older_than]
        return [*older_releases, ANY]
    return builds


def _suitable_backend(driver: int, oldest: float, newest: float) -> str:
    """Return the backend for this range of compute capabilities, or an empty string if none covers it."""
    if newest >= _BLACKWELL:
        return "cu128" if oldest >= _TURING else ""
    return "cu126" if driver >= _CUDA_12_DRIVER else "cu118"


def _first_unsuitable_release(driver: int, oldest: float, newest: float) -> str:
    if driver < _CUDA_12_DRIVER:
        return "2.1"
    # No build works on both Pascal and Blackwell, so a host with both gets what its newer GPUs need.
    if oldest < _VOLTA and newest < _BLACKWELL:
        return "2.8"
    return "2.11"


def _driver_branch(gpu: GpuReport) -> int:
    """Return 550 for the driver 550.54.15. A simulated GPU has no driver, and works with any build."""
    match = re.match(r"\d+", gpu.driver)
    return int(match[0]) if match else _CUDA_13_DRIVER
