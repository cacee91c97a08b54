"""The policies for jobs with checkpoints, compared with trying every choice."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.simulation import checkpoint_policies
from gputide.simulation.checkpoint_policies import Job, Section, Step

any_job = st.builds(
    Job,
    processors=st.integers(1, 4),
    save_seconds=st.integers(0, 6),
    restore_seconds=st.integers(0, 6),
    worked_seconds=st.integers(0, 30),
    last_step=st.sampled_from(Step),
)


@st.composite
def jobs_and_section(draw):
    jobs = draw(st.lists(any_job, min_size=1, max_size=5))
    unsaved = sum(job.processors for job in jobs if job.last_step is Step.RUN)
    processors = draw(st.integers(unsaved, unsaved + 6))
    safe_processors = draw(st.integers(0, processors))
    return jobs, Section(start=30, seconds=10, processors=processors, safe_processors=safe_processors)


def is_allowed(jobs, section, steps):
    chosen = list(zip(jobs, steps, strict=True))
    used = sum(job.processors for job, step in chosen if step is not Step.WAIT)
    unsaved = sum(job.processors for job, step in chosen if step is Step.RUN)
    loses_work = any(job.last_step is Step.RUN and step is Step.WAIT for job, step in chosen)
    return used <= section.processors and unsaved <= section.safe_processors and not loses_work


@pytest.mark.parametrize(
    ("policy", "combine", "measure"),
    [("dp-goodput", sum, Section.work), ("dp-yield", min, Section.yield_of), ("dp-both", sum, Section.fair_work)],
)
@given(jobs_and_section())
def test_a_dynamic_program_finds_the_best_there_is(policy, combine, measure, case):
    jobs, section = case

    def score(steps):
        return combine(measure(section, job, step) for job, step in zip(jobs, steps, strict=True))

    best = max(score(steps) for steps in product(Step, repeat=len(jobs)) if is_allowed(jobs, section, steps))
    assert score(checkpoint_policies.POLICIES[policy](jobs, section)) == pytest.approx(best)


@pytest.mark.parametrize("policy", checkpoint_policies.POLICIES)
@given(jobs_and_section())
def test_no_choice_overbooks_or_puts_work_at_risk(policy, case):
    jobs, section = case
    steps = checkpoint_policies.POLICIES[policy](jobs, section)
    assert is_allowed(jobs, section, steps)


def test_saving_and_restoring_cost_time():
    section = Section(start=0, seconds=100, processors=8, safe_processors=8)
    job = Job(processors=2, save_seconds=10, restore_seconds=5)
    assert section.work(job, Step.WAIT) == 0
    assert section.work(job, Step.RUN_AND_SAVE) == 2 * 85
    assert section.work(job, Step.RUN) == 2 * 95
