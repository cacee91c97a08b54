"""Turning scores into bounds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from predictor.calibration import Errors

risks = st.floats(1e-6, 0.99)


@given(st.lists(st.floats(-3, 3), max_size=300), risks, risks)
def test_less_risk_never_books_less_and_the_stated_chance_covers_it(scores, one_risk, other_risk):
    errors = Errors.of(np.array(scores), prior=0.25)
    lower_risk, higher_risk = sorted([one_risk, other_risk])
    assert errors.bound(lower_risk) >= errors.bound(higher_risk)
    assert errors.chance(errors.bound(lower_risk)) >= 1 - lower_risk - 1e-6
