from reservations.models import Upload
from tests.reservations.cast import body, seconds_until
from tests.reservations.services.files.datasets import dataset
from tests.support.archives import tar


def test_a_host_that_has_a_data_set_is_preferred(world, bo):
    hosts, birds = [world.machine(name) for name in "abc"], dataset(bo)
    for holder in hosts:
        for host in hosts:
            host.report["datasets"] = {birds["upload"]: host is holder}
            host.beat()
        task = bo.book(datasets=["birds"])
        assert task["host"] == holder.id
        bo.ok("POST", f"{task.path}cancel/")


def test_a_start_waits_for_the_data_books_no_gpu_for_that_and_moves_up_when_it_is_there(lab, bo):
    birds = dataset(bo)
    Upload.objects.update(unpacked_bytes=60 * 2**30)
    task, other = bo.book(datasets=["birds"]), bo.book(time_seconds=60)
    assert (seconds_until(task["planned_start"]), seconds_until(other["planned_start"])) == (6144, 0)
    assert [item.name for item in lab.assignment(task).datasets] == ["birds"]
    lab.report["datasets"] = {birds["upload"]: True}
    lab.beat()
    assert seconds_until(task["planned_start"]) == 100


def test_a_data_set_is_its_users_and_their_teams(lab, admin, bo, owner, outsider):
    admin.team("vision", bo, owner)
    shared = dataset(bo, team="vision")
    assert (owner.book(datasets=["birds"])["state"], outsider.listed("datasets/", "id")) == ("scheduled", [])
    assert outsider.refused("POST", "tasks/", body(datasets=["birds"])) == (400, "invalid")
    assert owner.refused("DELETE", f"datasets/{shared['id']}/") == (403, "not_yours")
    assert outsider.refused("POST", "datasets/", {"name": "../x", "upload": outsider.upload(tar())})[0] == 400
    assert outsider.refused("POST", "datasets/", {"name": "x", "upload": outsider.upload(b"no archive")})[0] == 400


def test_a_booked_task_keeps_its_version_and_hosts_drop_what_nothing_needs(lab, bo, stored, committed):
    old, task = dataset(bo, b"old"), bo.book(datasets=["birds"])
    new = dataset(bo, b"new")
    lab.report["datasets"] = {old["upload"]: True, new["upload"]: False}
    assert (lab.assignment(task).datasets[0].id, lab.orders.deleted_datasets) == (old["upload"], [])
    lab.run(task)
    assert lab.beat().deleted_datasets == [old["upload"]]
    again = bo.book(datasets=["birds"])
    assert bo.refused("DELETE", f"datasets/{new['id']}/") == (409, "dataset_in_use")
    bo.ok("POST", f"{again.path}cancel/")
    with committed():
        bo.ok("DELETE", f"datasets/{new['id']}/")
    assert (len(lab.beat().deleted_datasets), tar({"file": b"new"}) in stored()) == (2, False)


def test_a_shared_name_that_is_ambiguous_is_refused_and_sharing_outlasts_a_new_version(lab, admin, bo, owner, outsider):
    admin.team("vision", bo, owner, outsider)
    dataset(outsider, team="vision")
    dataset(owner, team="vision")
    newer = dataset(owner, b"newer")
    assert "olga/birds" in bo.why("POST", "tasks/", body(datasets=["birds"]))
    (mounted,) = lab.assignment(bo.book(datasets=["olga/birds"])).datasets
    assert (mounted.id, mounted.name) == (newer["upload"], "birds")
