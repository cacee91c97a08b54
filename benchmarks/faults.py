"""Run many tasks while parts of the service are killed and links are cut. Exit with 1 if any promise is broken."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support import faults
from tests.support.production import Production
from tests.support.servers import Postgres

BASE_TIMEOUT_SECONDS = 300
TIMEOUT_SECONDS_PER_TASK = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    timeout_seconds = BASE_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_TASK * options.tasks
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Production(Path(folder), postgres) as site:
        outcome = faults.run(site, postgres, tasks=options.tasks, seed=options.seed, most_seconds=timeout_seconds)

    print(f"{options.tasks} tasks in {outcome.seconds:.0f} s, with these faults: {dict(outcome.faults)}")
    print(f"The latest sign of life came {outcome.longest_overstay_seconds:+.2f} s from its stop time.")
    if outcome.violations:
        print(*outcome.violations, sep="\n")
        sys.exit(1)
    print("No promise was broken.")


if __name__ == "__main__":
    main()
