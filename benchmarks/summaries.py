"""Describing the figures of simulations that were repeated with several seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy import stats

from gputide.simulation.wording import Figures

CONFIDENCE = 0.95


def describe_means(results: Sequence[Figures]) -> str:
    """Give each figure's mean, and its standard deviation if there are several results."""
    descriptions = []
    for name in results[0]:
        values = _values(results, name)
        description = f"{name} {fmean(values):.4g}"
        if len(values) > 1:
            description += f" ± {stdev(values):.3g}"
        descriptions.append(description)
    return ", ".join(descriptions)


def describe_paired_differences(results: Sequence[Figures], others: Sequence[Figures], name: str) -> str:
    """Say how much higher a figure is in `results` than in `others`, which have the same seeds in the same order."""
    pairs = zip(_values(results, name), _values(others, name), strict=True)
    differences = [value - other for value, other in pairs]
    mean = fmean(differences)
    standard_error = stdev(differences) / math.sqrt(len(differences))
    t_quantile = stats.t.ppf((1 + CONFIDENCE) / 2, df=len(differences) - 1)
    margin = t_quantile * standard_error
    higher_count = sum(difference > 0 for difference in differences)
    return (
        f"{name} {mean:+.4f}, {CONFIDENCE:.0%} confidence interval {mean - margin:+.4f} to {mean + margin:+.4f}, "
        f"higher in {higher_count} of {len(differences)}"
    )


def _values(results: Sequence[Figures], name: str) -> list[float]:
    return [figures[name] or 0 for figures in results]
