"""What every method answers with, and how it is judged."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from predictor.demand.series import RESOURCES, Series
from predictor.numpy_helpers import Array, Mask

_ROUNDING = 1e-6


class Fallback(StrEnum):
    SHORT_HISTORY = "short_history"
    BREACHED = "breached"


@dataclass(frozen=True)
class Envelope:
    bounds: Array
    """As `Series.demand`. Each row rests only on hours that had ended a horizon before its own end."""
    fallbacks: dict[int, Fallback]
    """The hours whose bounds are not trusted, so that nothing is oversubscribed."""

    def in_force(self, series: Series) -> Array:
        bounds = np.minimum(self.bounds, series.capacity)
        bounds[list(self.fallbacks)] = series.capacity
        return bounds


def breaches(demand: Array, bounds: Array) -> Mask:
    return demand > bounds + _ROUNDING


@dataclass(frozen=True)
class Score:
    hours: int
    violations: float
    """The share of hours in which any resource passed its bound."""
    violations_by_resource: dict[str, float]
    utilisation: float | None
    """Demand over the envelope, each summed over the hours and resources as shares of capacity."""
    oversubscription: float | None
    """The median of capacity over envelope, for the resource with the least room."""
    fallback: float
    """The share of hours in which nothing was oversubscribed for want of trust."""

    @classmethod
    def of(cls, series: Series, envelope: Envelope, first: int) -> Self:
        demand, bounds = series.demand[first:], envelope.in_force(series)[first:]
        missed, offered = breaches(demand, bounds), (bounds / series.scale)
        tightest = float(np.median(offered.max(axis=1)))
        return cls(
            len(demand),
            float(missed.any(axis=1).mean()),
            dict(zip(RESOURCES, missed.mean(axis=0).tolist(), strict=True)),
            float((demand / series.scale).sum() / offered.sum()) if offered.any() else None,
            max(1, 1 / tightest) if tightest else None,
            sum(hour >= first for hour in envelope.fallbacks) / len(demand),
        )
