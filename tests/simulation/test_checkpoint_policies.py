"""The choosers for jobs with checkpoints, against trying everything."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.simulation import checkpoint_policies
from gputide.simulation.checkpoint_policies import Job, Section, Step

jobs = st.builds(
    Job, st.integers(1, 4), st.integers(0, 6), st.integers(0, 6), st.integers(0, 30), st.sampled_from(Step)
)


@st.composite
def cases(draw):
    own = draw(st.lists(jobs, min_size=1, max_size=5))
    unsaved = sum(job.processors for job in own if job.last is Step.RUN)
    processors = draw(st.integers(unsaved, unsaved + 6))
    return own, Section(30, 10, processors, draw(st.integers(0, processors)))


def is_allowed(own, section, steps):
    chosen = list(zip(own, steps, strict=True))
    return (
        sum(job.processors for job, step in chosen if step is not Step.WAIT) <= section.processors
        and sum(job.processors for job, step in chosen if step is Step.RUN) <= section.safe_processors
        and not any(job.last is Step.RUN and step is Step.WAIT for job, step in chosen)
    )


@pytest.mark.parametrize(
    ("policy", "combine", "measure"),
    [("dp-goodput", sum, Section.work), ("dp-yield", min, Section.yield_of), ("dp-both", sum, Section.fair_work)],
)
@given(cases())
def test_a_dynamic_program_finds_the_best_there_is(policy, combine, measure, case):
    own, section = case

    def score(steps):
        return combine(measure(section, job, step) for job, step in zip(own, steps, strict=True))

    best = max(score(steps) for steps in product(Step, repeat=len(own)) if is_allowed(own, section, steps))
    assert score(checkpoint_policies.POLICIES[policy](own, section)) == pytest.approx(best)


@pytest.mark.parametrize("policy", checkpoint_policies.POLICIES)
@given(cases())
def test_no_choice_overbooks_or_puts_work_at_risk(policy, case):
    assert is_allowed(*case, checkpoint_policies.POLICIES[policy](*case))


def test_saving_and_restoring_cost_time():
    section, job = Section(0, 100, 8, 8), Job(2, save_seconds=10, restore_seconds=5)
    assert [section.work(job, step) for step in Step] == [0, 2 * 85, 2 * 95]
