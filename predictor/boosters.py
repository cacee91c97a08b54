"""LightGBM and XGBoost behind one face.

Both are imported on first use and run on one thread: OpenMP threads hang a process that forks, and a small model is
no faster with more.
"""

import importlib
import logging
from functools import cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

logger = logging.getLogger(__name__)

_LEARNING_RATE = 0.08


class Booster(Protocol):
    @classmethod
    def fit(cls, features: Array, target: Array, *, rounds: int, leaves: int, leaf_rows: int) -> Self: ...

    @classmethod
    def load(cls, text: str) -> Self: ...

    def predict(self, features: Array) -> Array: ...

    def dump(self) -> str: ...


class LightGbm:
    def __init__(self, model: Any) -> None:
        self._model = model

    @classmethod
    def fit(cls, features: Array, target: Array, *, rounds: int, leaves: int, leaf_rows: int) -> Self:
        import lightgbm

        options = {
            "learning_rate": _LEARNING_RATE,
            "num_leaves": leaves,
            "min_data_in_leaf": leaf_rows,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        return cls(lightgbm.train(options, lightgbm.Dataset(features, target), rounds))

    @classmethod
    def load(cls, text: str) -> Self:
        import lightgbm

        return cls(lightgbm.Booster(model_str=text))

    def predict(self, features: Array) -> Array:
        return np.asarray(self._model.predict(features, num_threads=1), dtype=float)

    def dump(self) -> str:
        return str(self._model.model_to_string())


class XgBoost:
    def __init__(self, model: Any) -> None:
        self._model = model

    @classmethod
    def fit(cls, features: Array, target: Array, *, rounds: int, leaves: int, leaf_rows: int) -> Self:
        import xgboost

        options = {
            "learning_rate": _LEARNING_RATE,
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": leaves,
            "min_child_weight": leaf_rows,
            "nthread": 1,
        }
        return cls(xgboost.train(options, xgboost.DMatrix(features, target, nthread=1), rounds))

    @classmethod
    def load(cls, text: str) -> Self:
        import xgboost

        return cls(xgboost.Booster({"nthread": 1}, model_file=bytearray(text.encode())))

    def predict(self, features: Array) -> Array:
        return np.asarray(self._model.inplace_predict(features), dtype=float)

    def dump(self) -> str:
        return str(self._model.save_raw("json").decode())


BOOSTERS: dict[str, type[Booster]] = {"lightgbm": LightGbm, "xgboost": XgBoost}


@cache
def usable(name: str) -> str:
    """LightGBM needs the system's OpenMP library, which a bare machine lacks. XGBoost brings its own."""
    try:
        importlib.import_module(name)
    except (ImportError, OSError) as error:
        if name == "xgboost":
            raise
        logger.warning("%s cannot be loaded (%s), so XGBoost is used. Installing libgomp1 fixes that.", name, error)
        return "xgboost"
    return name
