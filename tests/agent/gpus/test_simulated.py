"""Reading the description of simulated GPUs."""

import pytest

from gputide.agent.gpus.simulated import parse_gpus
from gputide.core.errors import InputError


def test_each_gpu_gets_its_model_and_its_memory():
    assert parse_gpus("2xRTX 4090, A100 40GB") == [("RTX 4090", 24564), ("RTX 4090", 24564), ("A100 40GB", 40960)]


@pytest.mark.parametrize("spec", ["", "0xA100", "2x", "99xT4"])
def test_a_description_of_no_gpus_or_too_many_is_refused(spec):
    with pytest.raises(InputError):
        parse_gpus(spec)
