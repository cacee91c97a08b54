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
_VOLTA = 7.0
_TURING = 7.5
_BLACKWELL = 10.0


@dataclass(frozen=True)
class TorchBuild:
    """One way to get PyTorch. With neither field set, it is the newest that the package index has."""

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
    """The builds to try, in order. An owner who has named a package index is not sent to another unasked."""
    if setting == AS_THE_INDEX_HAS_IT:
        return [ANY]
    if setting != AUTO:
        return [TorchBuild(backend=setting)]

    lendable = [gpu for gpu in gpus if not gpu.fault] or gpus
    driver = min(map(_driver_branch, lendable), default=_CUDA_13_DRIVER)
    capabilities = [gpu.compute_capability for gpu in lendable if gpu.compute_capability] or [_TURING]
    oldest = min(capabilities)
    newest = max(capabilities)
    if driver >= _CUDA_13_DRIVER and oldest >= _TURING:
        return [ANY]

    older_release = TorchBuild(older_than=_first_unsuitable_release(driver, oldest, newest))
    backend = _backend(driver, oldest, newest)
    if has_own_index or not backend:
        return [older_release]
    # PyTorch's index for one version of CUDA has only some releases, and a project may pin another.
    return [TorchBuild(backend=backend), older_release]


def for_project(builds: list[TorchBuild], needs: Requirements) -> list[TorchBuild]:
    """The host's builds, as far as the project leaves the choice to it."""
    if needs.choose_their_own_torch:
        return [ANY]
    if needs.name_an_index:
        # A backend would override that index, which may also have a suitable build of a newer release.
        return [*(build for build in builds if build.older_than), ANY]
    return builds


def _backend(driver: int, oldest: float, newest: float) -> str:
    if newest >= _BLACKWELL:
        return "cu128" if oldest >= _TURING else ""
    return "cu126" if driver >= _CUDA_12_DRIVER else "cu118"


def _first_unsuitable_release(driver: int, oldest: float, newest: float) -> str:
    if driver < _CUDA_12_DRIVER:
        return "2.1"
    # No build serves both Pascal and Blackwell, so a host with both is served as its newer cards need.
    if oldest < _VOLTA and newest < _BLACKWELL:
        return "2.8"
    return "2.11"


def _driver_branch(gpu: GpuReport) -> int:
    """550 for 550.54.15. A simulated card has no driver, and takes any build."""
    number = re.match(r"\d+", gpu.driver)
    return int(number[0]) if number else _CUDA_13_DRIVER
