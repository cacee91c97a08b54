"""The fault run at full length. It exits with 1 if any promise is broken."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support import faults
from tests.support.production import Production
from tests.support.servers import Postgres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Production(Path(folder), postgres) as site:
        outcome = faults.run(
            site, postgres, tasks=options.tasks, seed=options.seed, most_seconds=300 + 3 * options.tasks
        )
    print(f"{options.tasks} tasks in {outcome.seconds:.0f} s, with these faults: {dict(outcome.faults)}")
    print(f"The latest sign of life came {outcome.longest_overstay_seconds:+.2f} s from its stop time.")
    print(*outcome.violations or ["No promise was broken."], sep="\n")
    sys.exit(bool(outcome.violations))


if __name__ == "__main__":
    main()
