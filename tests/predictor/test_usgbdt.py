"""The paper's own methods."""

import random
from dataclasses import replace

import pytest

from predictor.methods import METHODS
from tests.predictor.histories import VARIANT_SLOWNESS, generate_runs


@pytest.mark.parametrize("library", ["lgb", "xgb"])
def test_the_papers_methods_select_real_inputs_and_scale_by_familiarity(library):
    rng = random.Random(10)
    history = []
    for run in generate_runs(400, seed=11):
        params = {"size": VARIANT_SLOWNESS[run.job.variant], "noise": rng.random()}
        history.append(replace(run, job=replace(run.job, params=params)))
    known_and_new = [history[0].job, replace(history[0].job, variant="new")]

    def coefficients(model):
        return [prediction.bound(0.01) / prediction.expected_seconds for prediction in model.predict(known_and_new)]

    plain = METHODS[library](history)
    assert {name for name, _ in plain.selection[:3]} == {"work_units", "param.size", "gpu_model"}
    assert coefficients(plain) == [1, 1]

    common_for_known, common_for_new = coefficients(METHODS[f"us{library}-common"](history))
    assert common_for_known == pytest.approx(common_for_new)

    for_known, for_new = coefficients(METHODS[f"us{library}"](history))
    assert 1 < for_known < common_for_known < for_new
