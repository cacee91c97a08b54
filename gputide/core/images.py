"""The names of container images."""

import re

from gputide.core.errors import InputError, shown

_IMAGE = re.compile(
    r"(?P<registry>localhost(?::\d+)?|[a-z0-9][a-z0-9-]*[.:][a-z0-9.:-]+)/[a-z0-9][\w./:@-]*",
    re.ASCII,
)


def registry_of(image: str) -> str:
    """Return the registry in an image's name.

    A name without one is refused, because each host's container engine could take it to mean a different image.
    """
    if match := _IMAGE.fullmatch(image):
        return match["registry"]
    raise InputError(f"{shown(image)} is not an image with its registry. Write it like registry.example.org/lab/app:2.")
