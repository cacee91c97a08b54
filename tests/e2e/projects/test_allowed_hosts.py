"""An owner's list of hosts, with a real agent. tests/agent/supervisor has the proxy's own rules."""

from tests.support import needs
from tests.support.waiting import until

FETCHES_WHEN_TOLD = """
import os, sys, time, urllib.request
print("ready")
while not os.path.exists("go"):
    time.sleep(0.02)
print("status", urllib.request.urlopen(sys.argv[1]).status)
"""


def test_a_task_reaches_a_listed_host_while_its_agent_is_down(site, run, index):
    needs.sandbox()
    address = f"127.0.0.1:{index.port}"
    host = site.add_host("--allow-hosts", address)
    assert host.get()["allowed_hosts"] == [address]
    assert f"its network reaches only {address}" in run(host, "--network", "--dry-run", "true").stderr

    task_id = site.borrower.submit(host, FETCHES_WHEN_TOLD, f"{index.url}/six/", network=True)
    site.borrower.until_logged(task_id, b"ready")
    host.agent.kill()
    host.create_go_file()
    until(lambda: index.requests == ["/six/"])
    host.agent.restart()
    assert site.borrower.final(task_id)["state"] == "completed"
    assert site.borrower.log(task_id).endswith(b"status 200\n")
