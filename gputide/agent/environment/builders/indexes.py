"""Deciding which of the indexes that a project names are used on this host."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx

from gputide.agent.environment.builders.sources import Sources
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.core import host_patterns
from gputide.core.host_patterns import Endpoint
from gputide.core.projects.requirements import Index, Requirements


@dataclass
class Routes:
    followed: list[Index] = field(default_factory=list)
    """The sandbox reaches these itself."""
    pytorchs: list[Index] = field(default_factory=list)
    """For these, uv fetches from PyTorch's own index, at the address that uv knows."""
    notes: list[str] = field(default_factory=list)


def route(requirements: Requirements, sources: Sources, reachable_hosts: Sequence[str]) -> Routes:
    """Sort the indexes. The host's own index takes the place of each one that is in neither list."""
    routes = Routes()
    for index in requirements.indexes:
        if _is_same(index.url, sources.index):
            continue
        endpoint = Endpoint.of(index.url)
        if host_patterns.allows(reachable_hosts, endpoint) and "://" in index.url:
            routes.followed.append(index)
        elif index.is_pytorchs and not index.is_required and sources.allows_pytorchs_index:
            routes.pytorchs.append(index)
        elif _is_same(index.url, sources.usual_index):
            continue
        elif index.is_required:
            raise SetupFailed(_describe_unreachable(requirements, endpoint))
        else:
            routes.notes.append(f"the host's own index takes the place of {endpoint}, which its owner does not allow")
    return routes


def require_reachable(requirements: Requirements, reachable_hosts: Sequence[str]) -> None:
    """Check the repositories and archives that packages come from."""
    index_endpoints = {Endpoint.of(index.url) for index in requirements.indexes}
    for endpoint in sorted(requirements.endpoints - index_endpoints):
        if not host_patterns.allows(reachable_hosts, endpoint):
            raise SetupFailed(_describe_unreachable(requirements, endpoint))


def _describe_unreachable(requirements: Requirements, endpoint: Endpoint) -> str:
    return f"{requirements.file_name} takes packages from {endpoint}, which the host's owner does not allow."


def _is_same(first: str, second: str) -> bool:
    try:
        addresses = {str(httpx.URL(url).copy_with(userinfo=b"")).rstrip("/") for url in (first, second)}
    except httpx.InvalidURL:
        return False
    return len(addresses) == 1
