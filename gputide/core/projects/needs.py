"""What a project needs of a host, and what a host offers to projects. The planner matches the two."""

from typing import Annotated

from msgspec import Meta, Struct

_Words = Annotated[tuple[Annotated[str, Meta(max_length=300, pattern=r"^[^\x00]*$")], ...], Meta(max_length=300)]


class ProjectNeeds(Struct, frozen=True, omit_defaults=True):
    python: str = ""
    """A range of versions, such as `>=3.10`."""
    hosts: tuple[str, ...] = ()
    """The hosts that its packages come from, other than a package index that any would do for."""
    conda_channels: tuple[str, ...] = ()
    has_plain_list: bool = False
    """It has a requirements.txt or dependencies in pyproject.toml, which is all that an older agent reads."""
    is_plain: bool = False
    """It declares nothing besides, so an older agent honours all of it."""


class ProjectOffer(Struct, frozen=True):
    pythons: _Words = ()
    """The versions that the host has or can fetch, such as `3.12.4`."""
    hosts: _Words = ()
    """Patterns for the hosts that an installation may reach."""
    conda_channels: _Words = ()
