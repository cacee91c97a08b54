"""How far the latest runs of similar jobs were from their estimates."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct, structs

from predictor.features import Sheet
from predictor.numpy_helpers import Array, Indices

COUNT, LAST, MEAN, WORST, DEVIATION = range(5)
"""What is recalled of each kinship."""

_KEPT_RUNS = 20_000
_RECALLED_RUNS = 8
_COMPARABLE_WORK = np.log(10)


class Recent(Struct, frozen=True, dict=True):
    kinships: np.ndarray
    work: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, sheet: Sheet, residuals: Array) -> Self:
        return cls(sheet.kinships[-_KEPT_RUNS:], sheet.sizes[-_KEPT_RUNS:, 0], residuals[-_KEPT_RUNS:])

    def plus(self, sheet: Sheet, residuals: Array) -> Self:
        both = zip(structs.astuple(self), structs.astuple(self.of(sheet, residuals)), strict=True)
        return type(self)(*(np.concatenate(pair)[-_KEPT_RUNS:] for pair in both))

    def recall(self, sheet: Sheet) -> Array:
        """By job, kinship and statistic. Where there is no such run, all are 0."""
        kinships, work = sheet.kinships, sheet.sizes[:, 0]
        keys, order = self._sorted
        columns = range(kinships.shape[1])
        first, end = (
            np.column_stack([np.searchsorted(keys[column], kinships[:, column], side) for column in columns])
            for side in ("left", "right")
        )
        positions = end[..., None] - 1 - np.arange(_RECALLED_RUNS)
        is_kin = positions >= first[..., None]
        runs = order[np.array(columns)[:, None], np.maximum(positions, 0)]
        # A short trial is mostly start-up, and says nothing of a full run.
        is_unlike = np.abs(self.work[runs] - work[:, None, None]) > _COMPARABLE_WORK
        latest = self.residuals[runs] * (is_kin & ~is_unlike)
        recalled = np.maximum(is_kin.sum(axis=2), 1)
        mean = latest.sum(axis=2) / recalled
        deviation = np.sqrt((is_kin * (latest - mean[..., None]) ** 2).sum(axis=2) / recalled)
        worst = np.where(is_kin, latest, latest[..., :1]).max(axis=2)
        return np.stack([end - first, latest[..., 0], mean, worst, deviation], axis=2)

    @cached_property
    def _sorted(self) -> tuple[Array, Indices]:
        order = np.argsort(self.kinships.T, axis=1, kind="stable")
        return np.take_along_axis(self.kinships.T, order, axis=1), order
