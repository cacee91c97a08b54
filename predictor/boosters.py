"""One interface to LightGBM and XGBoost.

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

# Each tree of a forest sees this share of the rows, which is as many distinct rows as a bootstrap sample has.
_BAG_SHARE = 0.632


@dataclass(frozen=True)
class TreeSettings:
    """How trees are grown."""

    rounds: int
    learning_rate: float = 0.1
    leaves: int = 31
    leaf_rows: int = 20
    penalty: float = 0
    feature_share: float = 1
    is_multiplicative: bool = False
    """Whether the target is positive, and effects multiply rather than add."""
    is_forest: bool = False
    """Whether the trees are grown independently, each on a sample of the rows, and averaged."""


class Booster(Protocol):
    @classmethod
    def fit(cls, features: Array, target: Array, settings: TreeSettings) -> Self: ...

    @classmethod
    def load(cls, text: str) -> Self: ...

    def predict(self, features: Array, rounds: int = 0) -> Array:
        """Predict the target for each row. With `rounds`, only that many trees are used."""

    def dump(self) -> str: ...


class LightGbm:
    def __init__(self, model: Any) -> None:
        self._model = model

    @classmethod
    def fit(cls, features: Array, target: Array, settings: TreeSettings) -> Self:
        import lightgbm

        options = {
            "objective": "gamma" if settings.is_multiplicative else "l2",
            "learning_rate": settings.learning_rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": settings.leaf_rows,
            "lambda_l2": settings.penalty,
            "feature_fraction_bynode": settings.feature_share,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        if settings.is_forest:
            options |= {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": _BAG_SHARE}
        return cls(lightgbm.train(options, lightgbm.Dataset(features, target), settings.rounds))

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
    def fit(cls, features: Array, target: Array, settings: TreeSettings) -> Self:
        import xgboost

        options = {
            "objective": "reg:gamma" if settings.is_multiplicative else "reg:squarederror",
            "learning_rate": settings.learning_rate,
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": settings.leaves,
            "min_child_weight": settings.leaf_rows,
            "lambda": settings.penalty,
            "colsample_bynode": settings.feature_share,
            "nthread": 1,
        }
        if settings.is_forest:
            options |= {"num_parallel_tree": settings.rounds, "learning_rate": 1, "subsample": _BAG_SHARE}
        # XGBoost grows a whole forest in one round.
        rounds = 1 if settings.is_forest else settings.rounds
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
    def fit(cls, library: str, features: Array, target: Array, settings: TreeSettings) -> Self:
        library = usable_library(library)
        booster = BOOSTERS[library].fit(features, target, settings)
        return cls(library, booster.dump())

    def predict(self, features: Array, rounds: int = 0) -> Array:
        return self._booster.predict(features, rounds)

    @cached_property
    def _booster(self) -> Booster:
        return BOOSTERS[self.library].load(self.text)


@cache
def usable_library(name: str) -> str:
    """Return `name` if that library can be loaded, and otherwise XGBoost's name.

    LightGBM needs the system's OpenMP library, which a bare machine lacks. XGBoost brings its own.
    """
    try:
        importlib.import_module(name)
    except (ImportError, OSError) as error:
        if name == "xgboost":
            raise
        logger.warning("%s cannot be loaded (%s), so XGBoost is used. Installing libgomp1 fixes that.", name, error)
        return "xgboost"
    return name
