"""The policies by name. `default` is the live service's. The others are for comparison, and their names may change."""

from collections.abc import Callable

from gputide.simulation.policies import baselines, planner, shortlists, targets
from gputide.simulation.policy import Policy
from gputide.simulation.site import Site
from scheduler import Rules

FOR_LENT_TIME: dict[str, Callable[[Site, Rules], Policy]] = {
    "default": shortlists.ShortlistingPlanner,
    "limits": baselines.Limits,
    "kill": baselines.Kill,
    "fcfs": baselines.FirstComeFirstServed,
    "round-robin": baselines.RoundRobin,
    "min-min": baselines.MinMin,
}

FOR_VARYING_CAPACITY: dict[str, Callable[[Site, targets.Machines], Policy]] = {
    "default": lambda site, machines: planner.Planner(site, Rules()),
    "first-fit-aware": targets.FirstFitAware,
    "first-fit-unaware": targets.FirstFitUnaware,
    "target-stretch": targets.TargetStretch,
    "target-asap": targets.TargetAsap,
    "packed-target-asap": targets.PackedTargetAsap,
}
