"""Predicting run times from a history, by uncertainty-scaled gradient boosting (USGBDT). It uses no Django.

The idea of multiplying a booster's estimate by a coefficient that depends on whether the task's kind has been seen is
from the paper credited in docs/operators/prediction.md. Start reading at `model.train` and `Model.predict`.
"""

from predictor.model import Model, train
from predictor.prediction import MIN_RUNS, Basis, Prediction

__all__ = ["MIN_RUNS", "Basis", "Model", "Prediction", "train"]
