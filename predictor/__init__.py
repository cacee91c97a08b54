"""History in, predictions out: uncertainty-scaled gradient boosting (USGBDT). No Django.

The idea of multiplying a booster's estimate by a coefficient that depends on whether the task's kind has been seen is
from the paper credited in docs/operators/prediction.md.
"""

from predictor.model import Model, train
from predictor.prediction import MIN_RUNS, Basis, Prediction

__all__ = ["MIN_RUNS", "Basis", "Model", "Prediction", "train"]
