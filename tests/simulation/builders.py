"""Short ways to make the runs of a history."""

import random
from datetime import UTC, datetime

from gputide.core.history.runs import Job, Run
from gputide.core.units import HOUR

MONDAY = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def make_run(at_hour, hours, **job_fields):
    """Make a run that is submitted `at_hour` hours after the start of a Monday, and takes `hours`."""
    return Run(Job(**job_fields), hours * HOUR, submitted_at=MONDAY + at_hour * HOUR)


def ignore_progress(share):
    pass


def runs_of_three_users():
    rng = random.Random(0)
    usual_hours = {"ann": 0.3, "ben": 2, "cy": 9}
    runs = []
    for _ in range(60):
        at_hour = rng.uniform(0, 150)
        user = rng.choice(list(usual_hours))
        hours = usual_hours[user] * rng.lognormvariate(0, 0.7)
        runs.append(make_run(at_hour, hours, user=user, gpus=rng.choice([1, 1, 2])))
    return runs
