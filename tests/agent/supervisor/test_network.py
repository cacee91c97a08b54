"""The host in these tests is a network namespace of their own, with one server on its loopback and its LAN address."""

import subprocess
import sys
import time

import pytest

from tests.support import needs

LAN = "198.51.100.7"
SERVER = "import socket, time; s = socket.create_server(('', 8000)); print(flush=True); time.sleep(600)"
PROBE = f"""
import socket
for address in ("{LAN}", "127.0.0.1", "10.0.2.2"):  # the last is slirp4netns's own name for the host's loopback
    with socket.socket() as probe:
        probe.settimeout(5)
        print(probe.connect_ex((address, 8000)) == 0)
"""


@pytest.fixture
def networked(sandbox):
    needs.root("to make a network namespace")
    ip = needs.program("ip")
    script = f'{ip} link set lo up && {ip} address add {LAN}/32 dev lo && exec "$@"'
    command = ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, "-c", SERVER]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline()
        sandbox.wrapper = ["nsenter", f"--net=/proc/{server.pid}/ns/net", *needs.tun(), *sandbox.wrapper]
        yield sandbox
        server.kill()


@pytest.mark.parametrize(("asked", "allowed"), [(False, True), (True, False), (True, True)])
def test_a_network_that_is_asked_for_and_allowed_reaches_the_lan_but_not_the_hosts_loopback(networked, asked, allowed):
    reached = networked.run("python", "-c", PROBE, network=asked, allow_network=allowed).split()
    assert reached == [str(asked and allowed), "False", "False"]


def test_the_network_lasts_through_the_grace_and_does_not_prolong_it(networked):
    script = f"import signal; signal.signal(15, lambda *_: None); print('ready'); signal.pause()\n{PROBE}"
    networked.start("python", "-c", script, network=True, allow_network=True, grace=500)
    networked.await_log("ready")
    networked.regrant(stop_by=time.time())
    assert (networked.wait().stopped, networked.log.split()[1]) == (True, "True")
