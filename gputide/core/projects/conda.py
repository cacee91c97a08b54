"""Reading a conda project's environment.yml."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from gputide.core.errors import InputError, shown
from gputide.core.projects import requirements_file
from gputide.core.projects.folder import ProjectFolder, expecting_the_format_of
from gputide.core.projects.requirements import Requirements

FILE_NAMES = ("environment.yml", "environment.yaml")
CHANNEL_NAME = re.compile(r"\w[\w-]*(/label/[\w.-]+)?", re.ASCII)
COMMUNITY_CHANNEL = "conda-forge"

# Anaconda's own channels have terms of use that a host's owner may not have accepted.
_ANACONDAS_CHANNELS = ("defaults", "anaconda", "main", "pkgs/main")
_SPEC = re.compile(r"(?:(?P<channel>[^:\s]+)::)?(?P<name>\w[\w.+-]*)(?P<version>[^\n]*)")
_EXPORTED_VERSION = re.compile(r"(?P<version>==?[^=\s]+)=(?P<build>\S+)")
_BUILD_THAT_CHOOSES_HARDWARE = re.compile(r"cuda|cu\d|gpu|cpu")
_MAX_BYTES = 128 * 1024
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class CondaEnvironment:
    channels: tuple[str, ...]
    specs: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def names_a_python(self) -> bool:
        return any(re.match(r"(\S+::)?python($|[\s=<>!~])", spec) for spec in self.specs)


def read(folder: ProjectFolder, file_name: str) -> tuple[CondaEnvironment, Requirements, list[str]]:
    """Return the conda packages, those of the `pip` section, and notes for the borrower."""
    import yaml  # Few projects need this, and loading it would slow every command's start.

    text = folder.read_text(file_name, _MAX_BYTES)
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise InputError(f"{file_name} has an alias, which begins with *. Write its value out.")
        # This loader takes every value for text, so that `python=3.10` and `THREADS: 010` stay as they were typed.
        document = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file_name} is not valid YAML: {' '.join(str(error).split())}") from None

    with expecting_the_format_of(file_name):
        dependencies = _as_list(document["dependencies"], "dependencies", file_name)
        specs = [_parse_spec(item, file_name) for item in dependencies if isinstance(item, str)]
        pip_sections = [_as_list(item["pip"], "pip", file_name) for item in dependencies if not isinstance(item, str)]
        pip_lines = [line for section in pip_sections for line in section]
        named_channels = _as_list(document.get("channels") or ["defaults"], "channels", file_name)
        named_channels += [spec["channel"] for spec in specs if spec["channel"]]
        channels = [_channel_name(channel, file_name) for channel in named_channels if channel != "nodefaults"]
        variables = _read_variables(document.get("variables") or {}, file_name)
        requirements, notes = requirements_file.read_lines(folder, file_name, pip_lines)

    leaves_anaconda = any(channel in _ANACONDAS_CHANNELS for channel in channels)
    if leaves_anaconda:
        notes.append(f"{COMMUNITY_CHANNEL} takes the place of Anaconda's own channel, with its builds of each version.")
    channels = [COMMUNITY_CHANNEL if channel in _ANACONDAS_CHANNELS else channel for channel in channels]
    environment = CondaEnvironment(
        channels=tuple(dict.fromkeys(channels)) or (COMMUNITY_CHANNEL,),
        specs=tuple(_without_anacondas_builds(specs) if leaves_anaconda else [spec[0] for spec in specs]),
        variables=variables,
    )
    # PyTorch's index is otherwise read on the host's own network, which is not safe once conda packages are installed.
    indexes = tuple(replace(index, is_required=True) for index in requirements.indexes)
    return environment, replace(requirements, indexes=indexes), notes


def _as_list(value: Any, key: str, file_name: str) -> list[Any]:
    if not value:
        return []
    if not isinstance(value, list):
        raise InputError(f"In {file_name}, {key} must be a list, with a line that begins with - for each item.")
    return list(value)


def _parse_spec(text: str, file_name: str) -> re.Match[str]:
    match = _SPEC.fullmatch(text.strip())
    if not match or "://" in text:
        raise InputError(f"{shown(text)} in {file_name} is not a package's name and version.")
    return match


def _channel_name(channel: str, file_name: str) -> str:
    """Take the name out of a mirror's address, such as `https://mirror.example.org/cloud/pytorch/`."""
    name = channel.rstrip("/")
    if "://" in name:
        name = name.rpartition("/")[2]
    if not CHANNEL_NAME.fullmatch(name) and name not in _ANACONDAS_CHANNELS:
        raise InputError(f"{shown(channel)} in {file_name} is not the name of a channel.")
    return name


def _without_anacondas_builds(specs: list[re.Match[str]]) -> list[str]:
    """`conda env export` names each package's exact build, which no other channel has."""
    portable = []
    for spec in specs:
        if spec["name"].startswith("_"):  # Such a package only chooses between a channel's own builds.
            continue
        version = spec["version"]
        exported = _EXPORTED_VERSION.fullmatch(version)
        if exported and not _BUILD_THAT_CHOOSES_HARDWARE.search(exported["build"]):
            version = exported["version"]
        has_own_channel = spec["channel"] and spec["channel"] not in _ANACONDAS_CHANNELS
        channel = f"{spec['channel']}::" if has_own_channel else ""
        portable.append(channel + spec["name"] + version)
    return portable


def _read_variables(variables: dict[str, str], file_name: str) -> dict[str, str]:
    for name, value in variables.items():
        if not _VARIABLE_NAME.fullmatch(name) or not isinstance(value, str) or "\0" in value:
            raise InputError(f"{shown(name)} in {file_name} is not a variable with a value.")
    return variables
