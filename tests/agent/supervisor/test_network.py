"""A sandbox's network.

The host in these tests is a network namespace of their own, with one server on its loopback and its LAN address.
"""

import subprocess
import sys
import time

import pytest

from tests.support import needs

LAN_ADDRESS = "198.51.100.7"
SERVER = "import socket, time; s = socket.create_server(('', 8000)); print(flush=True); time.sleep(600)"
PROBE = f"""
import socket
for address in ("{LAN_ADDRESS}", "127.0.0.1", "10.0.2.2"):  # the last is slirp4netns's own name for the host's loopback
    with socket.socket() as probe:
        probe.settimeout(5)
        print(probe.connect_ex((address, 8000)) == 0)
"""


@pytest.fixture
def sandbox_on_lan(sandbox):
    needs.root("to make a network namespace")
    ip = needs.program("ip")
    script = f'{ip} link set lo up && {ip} address add {LAN_ADDRESS}/32 dev lo && exec "$@"'
    command = ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, "-c", SERVER]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        ready_line = server.stdout.readline()
        assert ready_line
        sandbox.command_prefix = ["nsenter", f"--net=/proc/{server.pid}/ns/net", *needs.tun(), *sandbox.command_prefix]
        yield sandbox
        server.kill()


@pytest.mark.parametrize(("asked", "allowed"), [(False, True), (True, False), (True, True)])
def test_a_network_that_is_asked_for_and_allowed_reaches_the_lan_but_not_the_hosts_loopback(
    sandbox_on_lan, asked, allowed
):
    reached = sandbox_on_lan.run("python", "-c", PROBE, network=asked, allow_network=allowed).split()
    assert reached == [str(asked and allowed), "False", "False"]


def test_the_network_lasts_through_the_grace_and_does_not_prolong_it(sandbox_on_lan):
    script = f"import signal; signal.signal(15, lambda *_: None); print('ready'); signal.pause()\n{PROBE}"
    sandbox_on_lan.start("python", "-c", script, network=True, allow_network=True, grace_seconds=500)
    sandbox_on_lan.wait_for_log("ready")
    sandbox_on_lan.change_grant(stop_by=time.time())
    status = sandbox_on_lan.wait()
    assert status.stopped
    reached_lan = sandbox_on_lan.log.split()[1]
    assert reached_lan == "True"
