"""The hosts that an owner lets tasks reach. A pattern is `NAME`, `*.DOMAIN` or an address, and may end in `:PORT`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from gputide.core.errors import InputError, shown

MAX_PATTERNS = 200
EVERY_HOST = "*"
"""This stands for a host's whole network. An owner cannot write it."""

_PATTERN = re.compile(r"(?P<name>(\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?", re.ASCII)
_HOST = re.compile(r"[\w.:${}-]{1,253}", re.ASCII)  # A requirements file may take it from a variable.
_MAX_PATTERN_CHARACTERS = 200
_MAX_PORT = 65535
_HTTP_PORT = 80
_HTTPS_PORT = 443


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _HTTPS_PORT else f"{host}:{self.port}"

    @classmethod
    def of(cls, address: str) -> Self:
        """Read a URL or `HOST[:PORT]`. A repository that is named with ssh is fetched over HTTPS."""
        try:
            url = urlsplit(address if "://" in address else f"//{address}")
            port = None if url.scheme.endswith("ssh") else url.port
        except ValueError:
            raise InputError(f"{shown(address.rpartition('@')[2])} is not an address.") from None
        host = (url.hostname or "").removesuffix(".")
        if not _HOST.fullmatch(host):
            raise InputError(f"{shown(address.rpartition('@')[2])} does not name a host.")
        usual_port = _HTTP_PORT if url.scheme.endswith("http") else _HTTPS_PORT
        return cls(host, port or usual_port)


def parse_list(text: str) -> list[str]:
    """Read patterns that are separated by commas or spaces."""
    patterns = [word.lower() for word in re.split(r"[,;\s]+", text) if word]
    for pattern in patterns:
        match = _PATTERN.fullmatch(pattern)
        if not match or int(match["port"] or 0) > _MAX_PORT or len(pattern) > _MAX_PATTERN_CHARACTERS:
            raise InputError(
                f"{shown(pattern)} is not a host. Write it like git.example.org, *.example.org or 10.0.0.5:8080."
            )
    if len(patterns) > MAX_PATTERNS:
        raise InputError(f"The list may have at most {MAX_PATTERNS} hosts.")
    return patterns


def allows(patterns: Iterable[str], endpoint: Endpoint) -> bool:
    return any(_matches(pattern, endpoint) for pattern in patterns)


def allows_by_name(patterns: Iterable[str], endpoint: Endpoint) -> bool:
    """Return whether the owner has written this very host, and not only its domain."""
    return allows([pattern for pattern in patterns if not pattern.startswith("*")], endpoint)


def name_of(pattern: str) -> str:
    match = _PATTERN.fullmatch(pattern)
    return match["name"].strip("[]") if match else ""


def _matches(pattern: str, endpoint: Endpoint) -> bool:
    if pattern == EVERY_HOST:
        return True
    match = _PATTERN.fullmatch(pattern)
    if not match or int(match["port"] or endpoint.port) != endpoint.port:
        return False
    name = name_of(pattern)
    if name.startswith("*."):
        return endpoint.host.endswith(name.removeprefix("*"))
    return endpoint.host == name
