"""The methods of predicting run time, by the names that `--method` takes."""

from collections.abc import Callable, Sequence
from functools import partial

from gputide.core.history.runs import Run
from predictor import model, usgbdt
from predictor.prediction import Predictor
from predictor.usgbdt import Scaling

Method = Callable[[Sequence[Run]], Predictor | None]
"""Trains on runs. It returns None if they are too few."""

METHODS: dict[str, Method] = {
    "default": model.train,
    "lgb": partial(usgbdt.train, library="lightgbm", scaling=Scaling.NONE),
    "uslgb-common": partial(usgbdt.train, library="lightgbm", scaling=Scaling.COMMON),
    "uslgb": partial(usgbdt.train, library="lightgbm", scaling=Scaling.DIFFERENTIATED),
    "xgb": partial(usgbdt.train, library="xgboost", scaling=Scaling.NONE),
    "usxgb-common": partial(usgbdt.train, library="xgboost", scaling=Scaling.COMMON),
    "usxgb": partial(usgbdt.train, library="xgboost", scaling=Scaling.DIFFERENTIATED),
}
