"""NumPy arrays, and how they are kept in a stored model."""

from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = Indices | Mask | slice

_T = TypeVar("_T")


def medians(values: Array, groups: Indices, count: int = 0) -> Array:
    """By group. One that has no values gets 0."""
    sizes = np.bincount(groups, minlength=count)
    return np.where(sizes, values[np.lexsort((values, groups))][np.cumsum(sizes) - sizes // 2 - 1], 0)


def to_json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=np.ndarray.tolist).decode()


def from_json(text: str, kind: type[_T]) -> _T:
    """JSON has no NaN, so that is stored as null."""
    return msgspec.json.decode(text, type=kind, dec_hook=lambda _, rows: np.array(rows, dtype=float))
