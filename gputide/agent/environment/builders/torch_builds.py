"""Choosing a build of PyTorch that works with a host's driver and cards.

Since 2.11, the package index's own `torch` is built for CUDA 13, which needs driver 580 and compute capability 7.5.
With an older driver a script finds no GPU, and with an older card its first kernel fails. The figures here are those of
PyTorch's CUDA support matrix.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gputide.core.projects import versions
from gputide.core.projects.requirements import HASH_OPTION, Index, Requirements, package_name
from gputide.core.protocol import GpuReport

AUTO = "auto"
AS_THE_INDEX_HAS_IT = "index"

_CUDA_13_DRIVER = 580
_CUDA_12_DRIVER = 525
# The compute capability with which each generation of GPUs begins.
_VOLTA = 7.0
_TURING = 7.5
_BLACKWELL = 10.0
_NEWEST_CUDA_BY_DRIVER = {
    580: "13.0",
    575: "12.9",
    570: "12.8",
    560: "12.6",
    550: "12.4",
    535: "12.2",
    525: "12.0",
    450: "11.8",
}
_LAST_CUDA_BEFORE_TURING_DRIVER = 575

_PYTORCHS_PACKAGES = ("torch", "torchvision", "torchaudio", "torchcodec", "torchtext", "xformers")
# Each build of PyTorch brings its own releases of these.
_PACKAGE_OF_A_BUILD = re.compile(r"nvidia-(?!ml-py).*|cuda-(toolkit|bindings|pathfinder)|(pytorch-)?triton")
_PIN = re.compile(r"torch *===? *(?P<release>\d[\w.]*)(\+(?P<build>cpu|cu\d+))?")
_NAMED_BUILD = re.compile(r"[^;]*(\+|@).*")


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


def adapt_to_project(
    builds: list[TorchBuild], requirements: Requirements, *, followed: Sequence[Index], pytorchs: Sequence[Index]
) -> list[TorchBuild]:
    """Return the host's builds, as far as the project leaves the choice to the host.

    The project's `followed` indexes are reached as it names them, and `pytorchs` only through a backend.
    """
    lines = [line for line in (*requirements.lines, *requirements.constraints) if package_name(line) == "torch"]
    pins = [pin for line in lines if (pin := _PIN.match(line))]
    older_releases = [build for build in builds if build.older_than]
    backends = [pin["build"] for pin in pins] + [index.pytorch_build for index in pytorchs]
    if pytorchs and (backend := next(filter(None, backends), "")):
        is_only_an_offer = not lines or all(_is_beside_the_hosts(index) for index in pytorchs)
        fallbacks = (older_releases or [ANY]) if is_only_an_offer and not requirements.is_locked else []
        return [TorchBuild(backend=backend), *fallbacks]

    takes_torch_from_own_index = any(
        "torch" in index.packages or (index.is_pytorchs and not _is_beside_the_hosts(index)) for index in followed
    )
    if takes_torch_from_own_index or any(_NAMED_BUILD.fullmatch(line) for line in lines):
        return [ANY]
    if requirements.is_locked:
        releases = [pin["release"] for pin in pins]
        suits_as_it_is = any(versions.satisfying(f"<{build.older_than}", releases) for build in older_releases)
        return [ANY] if suits_as_it_is or not pins else builds[:1]
    if followed:
        # A backend would override the project's index, which may also have a suitable build of a newer release.
        return [*older_releases, ANY]
    return builds


def describe(builds: Sequence[TorchBuild]) -> str:
    suitable = ", or ".join(str(build) for build in builds if build != ANY)
    return f"this host's driver and cards call for {suitable}"


def is_pytorchs(line: str) -> bool:
    return package_name(line) in _PYTORCHS_PACKAGES


def without_the_locked_build(lines: Sequence[str]) -> list[str]:
    """Keep a lock file's releases of PyTorch, but make room for another build of them."""
    kept = [line for line in lines if not _PACKAGE_OF_A_BUILD.fullmatch(package_name(line))]
    return [HASH_OPTION.sub("", line) if is_pytorchs(line) else line for line in kept]


def newest_cuda(gpus: Sequence[GpuReport]) -> str:
    """Return the newest version of CUDA that works with the driver and the cards, or an empty string if none does."""
    real_gpus = [gpu for gpu in gpus if not gpu.simulated and not gpu.fault]
    driver = min(map(_driver_branch, real_gpus), default=0)
    if any(gpu.compute_capability and gpu.compute_capability < _TURING for gpu in real_gpus):
        driver = min(driver, _LAST_CUDA_BEFORE_TURING_DRIVER)
    return next((cuda for first_driver, cuda in _NEWEST_CUDA_BY_DRIVER.items() if driver >= first_driver), "")


def _is_beside_the_hosts(index: Index) -> bool:
    return index.option != "--index-url" and not index.packages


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
