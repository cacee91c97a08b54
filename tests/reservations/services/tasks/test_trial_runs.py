import pytest

from reservations.models import PastRun
from tests.reservations.cast import body, later, seconds_until


def test_a_check_starts_now_on_whatever_gpu_is_free_and_passes_by_lasting_a_minute(world, lab, bo):
    task = bo.book(check=True, gpus=8, gpu_model="H100", not_before=later(9000), time_seconds=36000)
    assert (task["gpus"], seconds_until(task["planned_start"]), task["time_seconds"]) == (1, 0, 60)
    lab.start(task)
    assert bo.refused("POST", f"{task.path}extend/", {"seconds": 60}) == (409, "not_extendable")
    world.jump(60)
    lab.finish(task, 143, stopped=True)
    assert (task.status, PastRun.objects.count()) == (("completed", "check_passed"), 0)


@pytest.mark.parametrize("allowed", [True, False])
def test_with_no_gpu_free_it_runs_without_one_only_where_the_owner_allows(world, bo, allowed):
    lab = world.machine(lend=False, checks=allowed)
    if not allowed:
        assert bo.refused("POST", "tasks/", body(check=True)) == (409, "nothing_free")
        return
    task = bo.book(check=True)
    lab.start(task)
    lab.lend(5000, 9000)
    assert (task["gpu_uuids"], task["gpu_kind"], lab.assignment(task).grant.number) == ([], "no GPU", 1)
    assert lab.owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})["affected"] == [task.id]
    assert bo.refused("POST", "tasks/", body(check=True)) == (409, "nothing_free")
