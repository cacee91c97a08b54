"""The figures of a backtest."""

import math

import pytest

from gputide.core.history.runs import Job, Run
from predictor import Basis, Prediction
from predictor.backtest import Backtest
from predictor.calibration import Errors


def test_a_backtest_counts_as_the_paper_does():
    no_errors = Errors(scores=[0], risks=[0], tail=1)
    always_100_seconds = Prediction(Basis.TRAINED, runs=3, log_seconds=math.log(100), spread=1, errors=no_errors)
    pairs = [(Run(Job(), seconds), always_100_seconds) for seconds in (50, 80, 200, 25)]
    backtest = Backtest(pairs, selection=[])
    figures = backtest.figures(risk=0.01)
    assert figures["finished"] == 0.75
    assert figures["utilisation"] == pytest.approx((0.5 + 0.8 + 0 + 0.25) / 4)
    assert figures["mape"] == pytest.approx((1 + 0.25 + 0.5 + 3) / 4)
    assert [backtest.unfinished(coefficient) for coefficient in (0.6, 1, 2.1)] == [0.5, 0.25, 0]
