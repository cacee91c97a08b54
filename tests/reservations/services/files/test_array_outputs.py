"""Gathering the outputs of an array's tasks."""

import pytest


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def test_an_arrays_files_are_gathered_with_none_lost(lab, bo):
    array = bo.book(array={"indices": [0, 1]})
    for index, part in enumerate(array.parts):
        lab.run(part, {f"out{index}": b"own", "same": b"same", "model": b"%d" % index})
    assert array.files == {"0/model": b"0", "1/model": b"1", "out0": b"own", "out1": b"own", "same": b"same"}
    assert bo.refused("DELETE", f"{array.parts[0].path}files/") == (409, "part_of_array")

    bo.ok("DELETE", f"{array.path}files/")
    assert array.files == {}
    assert array.parts[0].files == {}


@pytest.mark.parametrize(
    ("first", "second"),
    [({"m": b"0", "1/m": b"own"}, {"m": b"1"}), ({"out": b"0"}, {"out/x": b"1"}), ({"0": b"", "m": b"0"}, {"m": b"1"})],
)
def test_names_that_cannot_be_merged_all_go_under_their_indices(lab, bo, first, second):
    array = bo.book(array={"indices": [0, 1]})
    first_part, second_part = array.parts
    lab.run(first_part, first)
    lab.run(second_part, second)

    expected = {f"0/{path}": content for path, content in first.items()}
    expected |= {f"1/{path}": content for path, content in second.items()}
    assert array.files == expected
