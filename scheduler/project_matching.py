"""Whether a host has the Python, the sources and the conda channels that a task's project needs."""

from collections.abc import Iterable
from functools import lru_cache

from gputide.core import host_patterns
from gputide.core.host_patterns import Endpoint
from gputide.core.projects import versions
from gputide.core.projects.needs import ProjectNeeds, ProjectOffer

_CACHED_ANSWERS = 4096


@lru_cache(_CACHED_ANSWERS)
def is_met(needs: ProjectNeeds, offer: ProjectOffer) -> bool:
    has_all_hosts = all(reaches(offer, host) for host in needs.hosts)
    has_all_channels = all(has_channel(offer, channel) for channel in needs.conda_channels)
    return has_python(offer, needs.python) and has_all_hosts and has_all_channels


def has_python(offer: ProjectOffer, specifier: str) -> bool:
    return not specifier or bool(versions.satisfying(specifier, offer.pythons))


def reaches(offer: ProjectOffer, host: str) -> bool:
    return host_patterns.allows(offer.hosts, Endpoint.of(host))


def has_channel(offer: ProjectOffer, channel: str) -> bool:
    """A channel's labels, as in `nvidia/label/cuda-12.1.0`, come with it."""
    return channel.partition("/")[0] in offer.conda_channels


def list_pythons(offers: Iterable[ProjectOffer]) -> str:
    releases = {release for offer in offers for release in offer.pythons}
    return ", ".join(sorted(releases, key=lambda release: [part.zfill(3) for part in release.split(".")])) or "none"
