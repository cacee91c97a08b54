"""Who is blamed when a disk of 100 MiB runs out. Its reserve is 20 MiB."""

import pytest

from gputide.agent.environment.disk_guard import DiskGuard
from gputide.agent.state.state_files import AttemptFolder
from tests.support.disks import small_disk


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 100) as folder:
        yield folder


@pytest.fixture
def guard(disk):
    return DiskGuard(disk)


def start_attempt(guard, path):
    folder = AttemptFolder(path)
    folder.box.mkdir(parents=True)
    guard.watch(folder)
    return folder


def write(folder, *, mib):
    with (folder / "file").open("ab") as file:
        file.write(bytes(mib * 2**20))


def test_a_task_that_fills_the_disk_at_one_stroke_is_blamed(guard, disk):
    task = start_attempt(guard, disk / "task")
    write(task.box, mib=95)
    assert guard.is_culprit(task)


def test_a_task_is_not_blamed_when_the_owner_fills_the_disk_at_one_stroke(guard, disk):
    task = start_attempt(guard, disk / "task")
    write(task.box, mib=10)
    write(disk, mib=85)
    assert not guard.is_culprit(task)


def test_a_task_that_saves_a_checkpoint_while_the_owner_fills_the_disk_is_not_blamed(guard, disk):
    task = start_attempt(guard, disk / "task")
    write(disk, mib=81)
    assert not guard.is_culprit(task)
    write(task.box, mib=2)
    write(disk, mib=9)
    assert not guard.is_culprit(task)

    write(task.box, mib=5)
    assert guard.is_culprit(task)


def test_of_tasks_that_fill_the_disk_together_the_fastest_is_blamed(guard, disk):
    tasks = [start_attempt(guard, disk / name) for name in "abc"]
    for task, mib in zip(tasks, [30, 35, 30], strict=True):
        write(task.box, mib=mib)
    assert [guard.is_culprit(task) for task in tasks] == [False, True, False]
