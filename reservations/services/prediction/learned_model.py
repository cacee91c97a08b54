"""The experimental learned model, where an operator has installed one. Without it, all goes on as by default."""

import logging
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from django.conf import settings
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.units import HOUR
from gputide.simulation.learned import features
from gputide.simulation.learned.model import Model
from predictor.demand import Series
from predictor.numpy_helpers import Array
from reservations.models import HourOfDemand
from reservations.services.base.clock import floored
from scheduler import Ranking

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    model: Model | None = None
    problem: str = ""

    @property
    def ranks(self) -> bool:
        return self.model is not None and _is_chosen(settings.POLICY, self.model.policy_wins)

    @property
    def forecasts(self) -> bool:
        return self.model is not None and _is_chosen(settings.FORECASTER, self.model.forecaster_wins)


def status() -> Status:
    """A new file is noticed without a restart."""
    if not settings.LEARNED_MODEL:
        is_missed = "learned" in (settings.POLICY, settings.FORECASTER)
        return Status(problem="GPUTIDE_LEARNED_MODEL names no file." * is_missed)
    path = Path(settings.LEARNED_MODEL)
    return _read(path, _changed_at(path))


def ranking() -> Ranking | None:
    if not ((found := status()).model and found.ranks):
        return None
    hour = HourOfDemand.objects.filter(at=floored(timezone.now(), HOUR)).only("load_ahead").first()
    return partial(found.model.rank, np.array(hour.load_ahead) if hour and hour.load_ahead else features.NO_FORECAST)


def middles(series: Series) -> Array | None:
    return found.model.middles(series) if (found := status()).model and found.forecasts else None


def load_ahead(series: Series) -> list[float]:
    """From the last hour of `series` on."""
    model = status().model
    return model.forecast(features.windows(series).inputs[-1:])[0].tolist() if model else []


def _changed_at(path: Path) -> int:
    try:
        return path.stat().st_ctime_ns
    except OSError:  # reading it says why
        return 0


def _is_chosen(setting: str, wins: bool) -> bool:
    return setting == "learned" or (setting == "auto" and wins)


@lru_cache(maxsize=1)
def _read(path: Path, changed_at: int) -> Status:
    try:
        return Status(Model.read(path))
    except InputError as error:
        logger.error("%s The defaults are in use.", error)
        return Status(problem=str(error))
