import pytest

from gputide.core import host_patterns
from gputide.core.errors import InputError
from gputide.core.host_patterns import Endpoint

PATTERNS = host_patterns.parse_list("Git.Example.org, *.example.com;10.0.0.5:8080 [fd00::1]")


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("https://GIT.example.org./lab", True),
        ("git.example.org:8443", True),
        ("a.b.example.com:443", True),
        ("http://10.0.0.5:8080/", True),
        ("[fd00::1]:443", True),
        ("10.0.0.5:22", False),
        ("example.com", False),
        ("notexample.com", False),
        ("git.example.org.example.net", False),
        ("https://git.example.org@example.net/", False),
    ],
)
def test_only_the_listed_hosts_are_allowed(address, is_allowed):
    assert host_patterns.allows(PATTERNS, Endpoint.of(address)) is is_allowed


@pytest.mark.parametrize("text", ["*", "https://example.org", "example.org/path", "a.*.org", "example.org:99999"])
def test_anything_but_a_host_is_refused(text):
    with pytest.raises(InputError, match="is not a host"):
        host_patterns.parse_list(text)
