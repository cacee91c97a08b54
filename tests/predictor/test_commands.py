"""What is read from a command line."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from predictor.commands import Reading, read

TRAIN = Reading("python train.py", "resnet50", ("epochs", 20), {})
LINES = {
    "python train.py --epochs 20 --model resnet50": TRAIN,
    "/usr/bin/python3.11 -u ./train.py --model=resnet50 --num-epochs=20": TRAIN,
    "env A=1 uv run python train.py trainer.max_epochs=20 model=resnet50": TRAIN,
    "sh -c 'cd a && python train.py --arch resnet50 --epochs 20 > log 2>&1; cp a b c d e f g h'": TRAIN,
    "python train.py --epochs 20 --model resnet50 --seed 7 --output_dir o --hf-token x --run-name a": TRAIN,
    "python -m pkg.train --warmup-steps 5 --max_steps 1e4 --amp --shift -2": Reading(
        "python pkg.train", "", ("steps", 10_000), {"warmup_steps": 5, "amp": "on", "shift": -2}
    ),
    "torchrun --nproc_per_node 2 train.py --epochs 0": Reading(
        "torchrun train.py", "", None, {"nproc_per_node": 2, "epochs": 0}
    ),
    "yolo detect train data=coco.yaml model=n.pt epochs=3": Reading(
        "yolo detect train", "n.pt", ("epochs", 3), {"data": "coco.yaml"}
    ),
    "uv run --with rich python train.py --epochs 20 --model-id resnet50": TRAIN,
    "python a.py --dataset-name big": Reading("python a.py", "", None, {"dataset_name": "big"}),
    "sleep 5": Reading("sleep", "", None, {"argument_1": 5}),
    "./run.sh --data https://me:pw@h/d?key=1 nan": Reading(
        "run.sh", "", None, {"data": "https:h/d", "argument_1": "nan"}
    ),
}


@pytest.mark.parametrize(("line", "reading"), LINES.items(), ids=LINES)
def test_what_a_command_line_says(line, reading):
    assert read(shlex.split(line)) == reading


SPECIAL_WORDS = st.sampled_from(["sh", "-c", "python", "-m", "run", "--", "--epochs", "a=1", "", "inf", ";", "a.py"])


@given(st.lists(SPECIAL_WORDS | st.text(), min_size=1))
def test_any_command_gives_finite_numbers_and_short_labels(command):
    for value in read(command).params.values():
        if isinstance(value, str):
            assert len(value) <= 100
        else:
            assert abs(value) < 1e18
