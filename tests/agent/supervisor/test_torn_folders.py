"""Telling a checkpoint folder that is not whole from one that merely has fewer files."""

import pytest

from gputide.agent.supervisor import torn_folders

WHOLE = ["weights-1.bin", "weights-2.bin", "state.json"]


def find(root, files_by_folder, seconds_between_files=1, **options):
    names = [f"{folder}/{name}" for folder, files in files_by_folder.items() for name in files]
    time_by_file = {name: number * seconds_between_files for number, name in enumerate(names)}
    return torn_folders.find(root, time_by_file, **({"changed": set(names)} | options))


@pytest.mark.parametrize(
    "names",
    [("out/step_90", "out/step_100"), ("9", "10"), ("2027-03-01_23-50", "2027-03-02_00-10"), ("af3c", "b9e1", "c0de")],
)
@pytest.mark.parametrize("written", [1, 2])
def test_the_newest_folder_is_torn_if_it_lacks_what_the_others_have(tmp_path, names, written):
    *earlier, newest = names
    assert find(tmp_path, dict.fromkeys(earlier, WHOLE) | {newest: WHOLE[:written]}) == [f"{newest}/"]


def test_a_file_that_is_still_being_written_counts_as_missing(tmp_path):
    assert find(tmp_path, {"s1": WHOLE, "s2": WHOLE}, unfinished={"s2/state.json"}) == ["s2/"]


@pytest.mark.parametrize(
    "files_by_folder",
    [
        {"step1": WHOLE, "step2": WHOLE},
        {"step1": WHOLE},
        {"step1": WHOLE, "step2": ["other.bin"]},
        {"step1": WHOLE, "step2": WHOLE, "best": WHOLE[:2]},
        {"last": WHOLE, "best": WHOLE[:2]},
    ],
)
def test_other_folders_are_left_alone(tmp_path, files_by_folder):
    assert find(tmp_path, files_by_folder) == []


def test_a_folder_that_holds_hours_of_a_run_is_no_save(tmp_path):
    assert find(tmp_path, {"seed1": WHOLE, "seed2": WHOLE[:2]}, seconds_between_files=3600) == []


def test_a_folder_that_the_task_has_not_touched_is_left_alone(tmp_path):
    assert find(tmp_path, {"set1": WHOLE, "set2": WHOLE[:2]}, changed=set()) == []
