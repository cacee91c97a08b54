"""Using the experimental learned model, if an operator has installed one. Without it, the defaults apply."""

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
from reservations.services.base.clock import round_down
from scheduler import Advice, Ranking

logger = logging.getLogger(__name__)

_CHOICES_OF_THE_MODEL = ("learned", "learned-late")


@dataclass(frozen=True)
class Status:
    """The installed model, or the reason why none could be loaded."""

    model: Model | None = None
    problem: str = ""

    @property
    def schedules(self) -> bool:
        """Whether the model is in use as the scheduling policy."""
        return self.model is not None and _is_chosen(settings.POLICY, beats_default=self.model.policy_wins)

    @property
    def promises_late(self) -> bool:
        """Whether tasks that the model does not start wait without a promise."""
        has_start_network = self.model is not None and self.model.start_network is not None
        return has_start_network and settings.POLICY == "learned-late"

    @property
    def forecasts(self) -> bool:
        """Whether the model is in use as the forecaster of demand."""
        return self.model is not None and _is_chosen(settings.FORECASTER, beats_default=self.model.forecaster_wins)


def status() -> Status:
    """Return the state of the installed model. A new file is noticed without a restart."""
    if settings.LEARNED_MODEL:
        path = Path(settings.LEARNED_MODEL)
        return _read_model(path, _changed_at_ns(path))
    if settings.POLICY in _CHOICES_OF_THE_MODEL or settings.FORECASTER in _CHOICES_OF_THE_MODEL:
        return Status(problem="GPUTIDE_LEARNED_MODEL names no file.")
    return Status()


def advice() -> Advice | None:
    """Return the start network's advice for the scheduler, or None if no start network is in use."""
    installed = status()
    if installed.model is None or installed.model.start_network is None or not installed.schedules:
        return None
    return Advice(installed.model.start_network.values, installed.promises_late)


def ranking() -> Ranking | None:
    """Return the model's ranking of hosts, or None if it is not in use. Only a model of format 1 ranks hosts."""
    installed = status()
    if installed.model is None or installed.model.start_network or not installed.schedules:
        return None
    this_hour = HourOfDemand.objects.filter(at=round_down(timezone.now(), HOUR)).only("load_ahead").first()
    load_forecast = features.NO_FORECAST
    if this_hour and this_hour.load_ahead:
        load_forecast = np.array(this_hour.load_ahead)
    return partial(installed.model.rank, load_forecast)


def forecast_median_demand(series: Series) -> Array | None:
    """Return the model's forecast of each hour's demand, or None if the model is not in use as the forecaster."""
    installed = status()
    if installed.model is None or not installed.forecasts:
        return None
    return installed.model.middles(series)


def forecast_load(series: Series) -> list[float]:
    """Return the model's forecast of the load from the last hour of `series` on, or nothing if there is no model."""
    model = status().model
    if model is None:
        return []
    latest_inputs = features.windows(series).inputs[-1:]
    load: list[float] = model.forecast(latest_inputs)[0].tolist()
    return load


def _changed_at_ns(path: Path) -> int:
    try:
        return path.stat().st_ctime_ns
    except OSError:  # Reading the file will fail too, and that reports the reason.
        return 0


def _is_chosen(setting: str, *, beats_default: bool) -> bool:
    return setting in _CHOICES_OF_THE_MODEL or (setting == "auto" and beats_default)


@lru_cache(maxsize=1)
def _read_model(path: Path, changed_at_ns: int) -> Status:
    """`changed_at_ns` is only part of the cache's key, so that a changed file is read again."""
    try:
        return Status(Model.read(path))
    except InputError as error:
        logger.error("%s The defaults are in use.", error)
        return Status(problem=str(error))
