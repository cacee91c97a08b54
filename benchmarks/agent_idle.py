"""What an idle agent costs its host, with its NVML reader, on eight cards of the stub driver."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from gputide.agent.environment import spare_supervisor
from tests.support.deployment import Site
from tests.support.nvml import StubDriver, card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
        driver = StubDriver(Path(folder))
        driver.show(*(card(f"GPU-{number}", minor=number) for number in range(8)))
        host = site.add_host(gpus=None, env=driver.env)
        site.borrower.final(site.borrower.submit(host, "pass"))
        time.sleep(2)
        agent = psutil.Process(host.agent.popen.pid)
        print(f"just after a task: {sum(p.memory_info().rss for p in [agent, *agent.children(True)]) / 1e6:.1f} MB")
        time.sleep(spare_supervisor.KEPT_SECONDS)
        processes = [agent, *agent.children(True)]
        before = sum(sum(process.cpu_times()[:4]) for process in processes)
        time.sleep(seconds)
        share = (sum(sum(process.cpu_times()[:4]) for process in processes) - before) / seconds
        resident = [process.memory_info().rss / 1e6 for process in processes]
    print(f"resident {' + '.join(f'{size:.1f}' for size in resident)} = {sum(resident):.1f} MB   {share:.2%} of a core")


if __name__ == "__main__":
    main()
