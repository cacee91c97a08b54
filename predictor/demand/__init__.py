"""Forecasting an envelope: the GPUs, CPUs and memory that hourly demand will stay under, at a stated risk.

The joint conformal envelope and its baselines are from the paper credited in docs/borrowers/standby.md.
"""

from predictor.demand.adaptive import MIN_HOURS, Margin, adaptive
from predictor.demand.envelope import Envelope, Fallback, Score, breaches
from predictor.demand.explanation import explain
from predictor.demand.series import RESOURCES, Series, Use

__all__ = [
    "MIN_HOURS",
    "RESOURCES",
    "Envelope",
    "Fallback",
    "Margin",
    "Score",
    "Series",
    "Use",
    "adaptive",
    "breaches",
    "explain",
]
