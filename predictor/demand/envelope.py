"""An envelope, which is what every forecasting method returns, and how it is scored."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from predictor.demand.series import RESOURCES, Series
from predictor.numpy_helpers import Array, Mask

_ROUNDING = 1e-6


class Fallback(StrEnum):
    """Why an hour's bounds are not trusted."""

    SHORT_HISTORY = "short_history"
    BREACHED = "breached"


@dataclass(frozen=True)
class Envelope:
    bounds: Array
    """A row for each hour, like `Series.demand`. A row rests only on hours that ended a horizon before its own end."""
    fallbacks: dict[int, Fallback]
    """The hours whose bounds are not trusted, so that nothing is oversubscribed."""

    def in_force(self, series: Series) -> Array:
        """Return what is kept for guaranteed work: the bounds, or all capacity in hours that are not trusted."""
        bounds = np.minimum(self.bounds, series.capacity)
        bounds[list(self.fallbacks)] = series.capacity
        return bounds


def breaches(demand: Array, bounds: Array) -> Mask:
    """Return where demand is above its bound."""
    return demand > bounds + _ROUNDING


@dataclass(frozen=True)
class Score:
    """How well an envelope bounded the demand."""

    hours: int
    violations: float
    """The share of hours in which any resource passed its bound."""
    violations_by_resource: dict[str, float]
    """The miss rate of each resource."""
    false_safe: float
    """The share of hours in which capacity was offered to standby work, and demand then passed the envelope."""
    wasted_capacity: float
    """The mean share of capacity that the envelope kept and demand did not use, over the hours and resources."""
    utilisation: float | None
    """Demand over the envelope, each summed over the hours and resources as shares of capacity."""
    oversubscription: float | None
    """The median of capacity over envelope, for the resource with the least room."""
    fallback: float
    """The share of hours in which nothing was oversubscribed, because the bounds were not trusted."""

    @classmethod
    def of(cls, series: Series, envelope: Envelope, first: int) -> Self:
        """Score the hours from `first` on."""
        demand = series.demand[first:]
        bounds = envelope.in_force(series)[first:]
        is_breached = breaches(demand, bounds)
        demand_shares = demand / series.scale
        reserved_shares = bounds / series.scale
        tightest_share = float(np.median(reserved_shares.max(axis=1)))
        is_oversubscribed = reserved_shares.max(axis=1) < 1
        fallback_hours = sum(hour >= first for hour in envelope.fallbacks)
        return cls(
            hours=len(demand),
            violations=float(is_breached.any(axis=1).mean()),
            violations_by_resource=dict(zip(RESOURCES, is_breached.mean(axis=0).tolist(), strict=True)),
            false_safe=float((is_oversubscribed & is_breached.any(axis=1)).mean()),
            wasted_capacity=float(np.maximum(reserved_shares - demand_shares, 0).mean()),
            utilisation=float(demand_shares.sum() / reserved_shares.sum()) if reserved_shares.any() else None,
            oversubscription=max(1, 1 / tightest_share) if tightest_share else None,
            fallback=fallback_hours / len(demand),
        )
