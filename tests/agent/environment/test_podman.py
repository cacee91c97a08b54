"""Choosing Podman's kind of network."""

import pytest

from gputide.agent.environment.containers import podman_network


@pytest.mark.parametrize(
    ("version", "is_root", "network"),
    [
        ("4.3.1\n", True, "slirp4netns:allow_host_loopback=false"),
        ("5.6.0\n", False, "slirp4netns:allow_host_loopback=false"),
        ("6.0.0-rc1\n", False, "pasta"),
        ("6.1.0\n", True, "bridge"),
    ],
)
def test_each_version_of_podman_is_asked_for_a_network_that_it_has(version, is_root, network):
    assert podman_network(version, is_root=is_root) == network
