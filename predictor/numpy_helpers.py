"""Types and helpers for NumPy arrays, and how arrays are kept in a stored model."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = Indices | Mask | slice

_T = TypeVar("_T")
_Table = TypeVar("_Table", bound="DataclassInstance")


def select_rows(table: _Table, rows: Rows) -> _Table:
    """Return some rows of a dataclass whose fields are all columns of equal length."""
    columns = [getattr(table, field.name)[rows] for field in fields(table)]
    return type(table)(*columns)


def group_medians(values: Array, groups: Indices, group_count: int = 0) -> Array:
    """Return the lower median of each group's values. A group that has no values gets 0."""
    sizes = np.bincount(groups, minlength=group_count)
    sorted_by_group = values[np.lexsort((values, groups))]
    middle_positions = np.cumsum(sizes) - sizes // 2 - 1
    return np.where(sizes, sorted_by_group[middle_positions], 0)


def to_json(value: Any) -> str:
    """Encode a value that may hold arrays. JSON has no NaN, so that is stored as null."""
    return msgspec.json.encode(value, enc_hook=np.ndarray.tolist).decode()


def from_json(text: str, kind: type[_T]) -> _T:
    return msgspec.json.decode(text, type=kind, dec_hook=lambda _, rows: np.array(rows, dtype=float))
