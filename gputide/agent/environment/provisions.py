"""What a task, or a step of its preparation, is given besides its own folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

WRITABLE_FOLDERS = ("work", "home", "tmp", "run")
OWN_PACKAGES_FOLDER = "own-packages"
"""This is in `run`. It has the packages from the task's own folder, so that the rest of its environment can be kept."""


@dataclass(frozen=True)
class Provisions:
    packages: Path | None = None
    """A Python environment, or one of conda's."""
    may_write_packages: bool = False
    has_own_packages: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that the project declares."""
    is_trusted: bool = False
    """None of the borrower's code runs, so the host's own network may be used."""
    forwarded_ports: Sequence[int] = ()
    """Ports on the host's loopback that a sandbox finds on its own."""
    models: Path | None = None
    preamble: str = ""
    """The text that the log begins with."""
    datasets: Mapping[str, Path] = field(default_factory=dict)
    way_in: Mapping[str, Path] = field(default_factory=dict)
    """If there is anything here, the task gets a launcher for an SSH server."""
    pause_room: Path | None = None
    """If the task may be paused, the state folder whose room it takes."""

    @property
    def has_conda(self) -> bool:
        return self.packages is not None and (self.packages / "conda-meta").exists()

    def host_paths(self, box: Path) -> dict[str, Path]:
        """Return where each of the task's folders is on the host. A data set is named `data/NAME`."""
        paths = {name: box / name for name in (*WRITABLE_FOLDERS, "bin")}
        if self.packages:
            paths["packages"] = self.packages
        if self.models:
            paths["models"] = self.models
        for name, path in self.datasets.items():
            paths[f"data/{name}"] = path
        for name, path in self.way_in.items():
            paths[f"way-in/{name}"] = path
        return paths
