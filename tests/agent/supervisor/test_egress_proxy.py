"""The proxy to an owner's listed hosts. Every address here is one of the test's own servers."""

from contextlib import closing

import pytest

from tests.support.index import PackageIndex

# For each address it tries a plain request, a tunnel as for HTTPS, and a connection that avoids the proxy.
PROBE = """
import http.client, os, socket, sys, urllib.error, urllib.request
for address in sys.argv[1:]:
    host, port = address.split(":")
    try:
        plain = urllib.request.urlopen(f"http://{address}/six/").status
    except urllib.error.HTTPError as error:
        plain = error.code
    connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    connection.set_tunnel(host, int(port))
    try:
        connection.request("GET", "/six/")
        tunnel = connection.getresponse().status
    except OSError:
        tunnel = "refused"
    print("result", plain, tunnel, socket.socket().connect_ex(("127.0.0.1", int(port))) == 0)
"""


@pytest.fixture
def listed(tmp_path):
    with closing(PackageIndex(tmp_path / "listed")) as server:
        yield server


@pytest.fixture
def unlisted(tmp_path):
    with closing(PackageIndex(tmp_path / "unlisted")) as server:
        yield server


def results_in(log):
    return [line.removeprefix("result ") for line in log.splitlines() if line.startswith("result")]


def test_only_a_listed_host_is_reached_and_a_refused_one_is_named_once(sandbox, listed, unlisted):
    allowed = f"localhost:{listed.port}"
    refused = f"localhost:{unlisted.port}"
    log = sandbox.run("python", "-c", PROBE, allowed, refused, network=True, allowed_hosts=[allowed])
    assert results_in(log) == ["200 200 False", "403 refused False"]
    assert log.count(f"[gputide: the host's owner does not let tasks reach {refused}]") == 1
    assert unlisted.requests == []


def test_a_task_that_has_asked_for_no_network_gets_no_proxy(sandbox, listed):
    script = (
        "import os, socket; print('HTTPS_PROXY' in os.environ, socket.socket().connect_ex(('127.0.0.1', 3128)) == 0)"
    )
    assert sandbox.run("python", "-c", script, allowed_hosts=[f"localhost:{listed.port}"]) == "False False\n"


def test_a_name_in_an_allowed_domain_cannot_lead_to_the_hosts_own_loopback(sandbox, listed):
    # This pattern stands for a domain, and the name that matches it is looked up without a name server.
    log = sandbox.run(
        "python", "-c", PROBE, f"127.0.0.1:{listed.port}", network=True, allowed_hosts=["*.0.0.1", "localhost:1"]
    )
    assert results_in(log) == ["403 refused False"]
    assert listed.requests == []
