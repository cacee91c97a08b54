"""LightGBM and XGBoost behind one face.

Both are imported on first use and run on one thread: OpenMP threads hang a process that forks, and a small model is
no faster with more.
"""

import importlib
import logging
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol, Self

import numpy as np
from msgspec import Struct

from predictor.numpy_helpers import Array

logger = logging.getLogger(__name__)

_BAG_SHARE = 0.632  # of the rows, as many as a bootstrap sample has


@dataclass(frozen=True)
class Growth:
    """How trees are grown."""

    rounds: int
    learning_rate: float = 0.1
    leaves: int = 31
    leaf_rows: int = 20
    penalty: float = 0
    feature_share: float = 1
    is_scale: bool = False
    """The target is positive, and effects multiply."""
    is_forest: bool = False
    """The trees are grown apart, each on a sample of the rows, and averaged."""


class Booster(Protocol):
    @classmethod
    def fit(cls, features: Array, target: Array, growth: Growth) -> Self: ...

    @classmethod
    def load(cls, text: str) -> Self: ...

    def predict(self, features: Array, rounds: int = 0) -> Array:
        """With `rounds`, by only that many trees."""

    def dump(self) -> str: ...


class LightGbm:
    def __init__(self, model: Any) -> None:
        self._model = model

    @classmethod
    def fit(cls, features: Array, target: Array, growth: Growth) -> Self:
        import lightgbm

        options = {
            "objective": "gamma" if growth.is_scale else "l2",
            "learning_rate": growth.learning_rate,
            "num_leaves": growth.leaves,
            "min_data_in_leaf": growth.leaf_rows,
            "lambda_l2": growth.penalty,
            "feature_fraction_bynode": growth.feature_share,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        if growth.is_forest:
            options |= {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": _BAG_SHARE}
        return cls(lightgbm.train(options, lightgbm.Dataset(features, target), growth.rounds))

    @classmethod
    def load(cls, text: str) -> Self:
        import lightgbm

        return cls(lightgbm.Booster(model_str=text))

    def predict(self, features: Array, rounds: int = 0) -> Array:
        return np.asarray(self._model.predict(features, num_iteration=rounds, num_threads=1), dtype=float)

    def dump(self) -> str:
        return str(self._model.model_to_string())


class XgBoost:
    def __init__(self, model: Any) -> None:
        self._model = model

    @classmethod
    def fit(cls, features: Array, target: Array, growth: Growth) -> Self:
        import xgboost

        options = {
            "objective": "reg:gamma" if growth.is_scale else "reg:squarederror",
            "learning_rate": growth.learning_rate,
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": growth.leaves,
            "min_child_weight": growth.leaf_rows,
            "lambda": growth.penalty,
            "colsample_bynode": growth.feature_share,
            "nthread": 1,
        }
        if growth.is_forest:
            options |= {"num_parallel_tree": growth.rounds, "learning_rate": 1, "subsample": _BAG_SHARE}
        rounds = 1 if growth.is_forest else growth.rounds
        return cls(xgboost.train(options, xgboost.DMatrix(features, target, nthread=1), rounds))

    @classmethod
    def load(cls, text: str) -> Self:
        import xgboost

        return cls(xgboost.Booster({"nthread": 1}, model_file=bytearray(text.encode())))

    def predict(self, features: Array, rounds: int = 0) -> Array:
        return np.asarray(self._model.inplace_predict(features, iteration_range=(0, rounds)), dtype=float)

    def dump(self) -> str:
        return str(self._model.save_raw("json").decode())


BOOSTERS: dict[str, type[Booster]] = {"lightgbm": LightGbm, "xgboost": XgBoost}


class Trees(Struct, frozen=True, dict=True):
    """A fitted booster in its library's own text format."""

    library: str
    text: str

    @classmethod
    def fit(cls, library: str, features: Array, target: Array, growth: Growth) -> Self:
        library = usable(library)
        return cls(library, BOOSTERS[library].fit(features, target, growth).dump())

    def predict(self, features: Array, rounds: int = 0) -> Array:
        return self._booster.predict(features, rounds)

    @cached_property
    def _booster(self) -> Booster:
        return BOOSTERS[self.library].load(self.text)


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
