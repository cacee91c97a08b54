import pytest

from gputide.core.errors import InputError
from gputide.core.gpus import has_memory, is_model, parse_gpus
from gputide.core.units import parse_size


@pytest.mark.parametrize(
    ("asked", "reported", "matches"),
    [("24G", 23028, True), ("80G", 81559, True), ("16G", 15360, True), ("24G", 20480, False), ("1G", None, False)],
)
def test_cards_are_selected_by_their_advertised_size(asked, reported, matches):
    assert has_memory(reported, parse_size(asked)) is matches


@pytest.mark.parametrize(
    ("model", "wanted", "matches"),
    [
        ("NVIDIA GeForce RTX 4090", "rtx4090", True),
        ("NVIDIA A100-SXM4-80GB", "a100", True),
        ("NVIDIA A100-SXM4-80GB", "A10", False),
        ("NVIDIA A10", "", True),
        ("NVIDIA A10", "?", False),
    ],
)
def test_models_match_by_whole_words(model, wanted, matches):
    assert is_model(model, wanted) is matches


def test_gpus_are_a_count_with_an_optional_model():
    assert parse_gpus("2") == ("", 2)
    assert parse_gpus("RTX 4090:1") == ("RTX 4090", 1)


def test_a_model_with_no_count_is_refused():
    with pytest.raises(InputError, match="A100:2"):
        parse_gpus("A100")
