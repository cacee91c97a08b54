"""Short ways to make the runs of a history."""

from datetime import UTC, datetime

from gputide.core.history.runs import Job, Run
from gputide.core.units import HOUR

MONDAY = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def make_run(at_hour, hours, **job_fields):
    """Make a run that is submitted `at_hour` hours after the start of a Monday, and takes `hours`."""
    return Run(Job(**job_fields), hours * HOUR, submitted_at=MONDAY + at_hour * HOUR)


def ignore_progress(share):
    pass
