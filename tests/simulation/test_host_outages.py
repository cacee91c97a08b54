"""Jobs on machines that are switched off and on."""

import random

import pytest

from gputide.simulation import host_outages, policies
from gputide.simulation.host_outages import RigidJob, Walk
from tests.simulation.builders import ignore_progress


@pytest.mark.parametrize("policy", policies.FOR_VARYING_CAPACITY)
def test_work_on_a_machine_that_goes_away_is_aborted_and_done_again(policy):
    rng = random.Random(0)
    jobs = [RigidJob(rng.uniform(0, 20000), rng.choice([200, 3000]), rng.choice([1, 2, 4])) for _ in range(120)]

    def simulate(spread):
        walk = Walk(machines=5, spread=spread, period_seconds=500, cores=4, seed=1)
        return host_outages.simulate(jobs, walk, policy, ignore_progress)

    steady = simulate(spread=0)
    assert steady["aborted"] == 0
    assert steady["goodput"] > 0.5
    varying = simulate(spread=4)
    assert 0 < varying["aborted"] < 1 - varying["goodput"] + 1e-9
