import re

from gputide.core.errors import InputError, shown

_REFERENCE = re.compile(r"(localhost(?::\d+)?|[a-z0-9][a-z0-9-]*[.:][a-z0-9.:-]+)/[a-z0-9][\w./:@-]*", re.ASCII)


def registry_of(image: str) -> str:
    """A short name would mean whatever each host's engine takes it to, so the registry must be spelled out."""
    if match := _REFERENCE.fullmatch(image):
        return match[1]
    raise InputError(f"{shown(image)} is not an image with its registry. Write it like registry.example.org/lab/app:2.")
