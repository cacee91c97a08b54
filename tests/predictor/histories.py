"""A generated history whose true run times are known."""

import random

from gputide.core.history.runs import Job, Run

VARIANT_SLOWNESS = {"small": 1, "medium": 2.5, "large": 7, "wide": 4, "deep": 12}
GPU_SLOWNESS = {"fast": 1, "middling": 2, "slow": 3}


def generate_runs(count, seed):
    """Return runs of one workload that take 0.1 seconds per unit of work, times their slowness and some noise."""
    rng = random.Random(seed)
    runs = []
    for _ in range(count):
        variant = rng.choice(list(VARIANT_SLOWNESS))
        gpu = rng.choice(list(GPU_SLOWNESS))
        work = rng.uniform(100, 2000)
        seconds = 0.1 * work * VARIANT_SLOWNESS[variant] * GPU_SLOWNESS[gpu] * rng.lognormvariate(0, 0.1)
        runs.append(Run(Job(workload="detect", variant=variant, gpu_model=gpu, work_units=work), seconds))
    return runs
