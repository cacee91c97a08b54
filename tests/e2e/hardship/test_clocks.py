"""A host whose clock is wrong."""

import sys
import time

from tests.support.deployment import unix

# The agent's own reading of the wall clock is an hour behind, and falls another hour behind every second.
WRONG_CLOCK = """
import runpy, sys, time
real, began = time.time, time.time()
time.time = lambda: real() - 3600 * (1 + int(real() - began))
sys.argv = sys.argv[3:]
runpy.run_module("gputide", run_name="__main__")
"""


def test_a_host_whose_clock_is_wrong_and_jumps_keeps_the_servers_time(site):
    host = site.add_host(wrapper=[sys.executable, "-c", WRONG_CLOCK])
    task = site.borrower.run(host, "import time; time.sleep(100)", time_seconds=2)
    assert task["state"] == "timeout"
    assert unix(task["ended_at"]) - unix(task["started_at"]) >= 2
    assert unix(task["created_at"]) <= unix(task["started_at"]) <= unix(task["ended_at"]) <= time.time() + 1
