"""Data sets: sharing them, their versions, and keeping them on hosts."""

import pytest

from reservations.models import Upload
from tests.reservations.cast import seconds_until, task_body
from tests.reservations.services.files.datasets import publish_dataset
from tests.support.archives import tar


def test_a_host_that_has_a_data_set_is_preferred(world, bo):
    hosts = [world.machine(name) for name in "abc"]
    birds = publish_dataset(bo)
    for holder in hosts:
        for host in hosts:
            host.report["datasets"] = {birds["upload"]: host is holder}
            host.beat()
        task = bo.book(datasets=["birds"])
        assert task["host"] == holder.id
        bo.ok("POST", f"{task.path}cancel/")


def test_a_start_waits_for_the_data_books_no_gpu_for_that_and_moves_up_when_it_is_there(lab, bo):
    birds = publish_dataset(bo)
    Upload.objects.update(unpacked_bytes=60 * 2**30)
    task = bo.book(datasets=["birds"])
    other = bo.book(time_seconds=60)
    assert seconds_until(task["planned_start"]) == 6144
    assert seconds_until(other["planned_start"]) == 0
    assert [item.name for item in lab.assignment(task).datasets] == ["birds"]

    lab.report["datasets"] = {birds["upload"]: True}
    lab.beat()
    assert seconds_until(task["planned_start"]) == 100


def test_a_data_set_is_its_users_and_their_teams(lab, admin, bo, owner, outsider):
    admin.create_team("vision", bo, owner)
    shared = publish_dataset(bo, team="vision")
    assert owner.book(datasets=["birds"])["state"] == "scheduled"
    assert outsider.listed("datasets/", "id") == []
    assert outsider.refused("POST", "tasks/", task_body(datasets=["birds"])) == (400, "invalid")
    assert owner.refused("DELETE", f"datasets/{shared['id']}/") == (403, "not_yours")

    for name, content in (("../x", tar()), ("x", b"no archive")):
        status, _ = outsider.refused("POST", "datasets/", {"name": name, "upload": outsider.upload(content)})
        assert status == 400


def test_a_booked_task_keeps_its_version_and_hosts_drop_what_nothing_needs(lab, bo, stored_files, committed):
    old = publish_dataset(bo, b"old")
    task = bo.book(datasets=["birds"])
    new = publish_dataset(bo, b"new")
    lab.report["datasets"] = {old["upload"]: True, new["upload"]: False}
    assert lab.assignment(task).datasets[0].id == old["upload"]
    assert lab.orders.deleted_datasets == []

    lab.run(task)
    assert lab.beat().deleted_datasets == [old["upload"]]

    again = bo.book(datasets=["birds"])
    assert bo.refused("DELETE", f"datasets/{new['id']}/") == (409, "dataset_in_use")

    bo.ok("POST", f"{again.path}cancel/")
    with committed():
        bo.ok("DELETE", f"datasets/{new['id']}/")
    assert len(lab.beat().deleted_datasets) == 2
    assert tar({"file": b"new"}) not in stored_files()


def test_a_shared_name_that_is_ambiguous_is_refused_and_sharing_outlasts_a_new_version(lab, admin, bo, owner, outsider):
    admin.create_team("vision", bo, owner, outsider)
    publish_dataset(outsider, team="vision")
    publish_dataset(owner, team="vision")
    newer = publish_dataset(owner, b"newer")
    assert "olga/birds" in bo.refusal_detail("POST", "tasks/", task_body(datasets=["birds"]))

    task = bo.book(datasets=["olga/birds"])
    (mounted,) = lab.assignment(task).datasets
    assert mounted.id == newer["upload"]
    assert mounted.name == "birds"


def test_a_data_set_is_put_at_a_path_only_by_an_agent_that_can(world, bo):
    publish_dataset(bo)
    world.machine("old", takes_manifests=False)
    body = task_body(datasets=["birds:./data/train/"])
    assert "upgrade the agent" in bo.refusal_detail("POST", "tasks/", body)

    host = world.machine("new")
    (mounted,) = host.assignment(bo.book(**body)).datasets
    assert mounted.path == "data/train"


@pytest.mark.parametrize(
    ("references", "cause"),
    [
        (["birds:/scratch/birds"], "inside the task's folder, like birds:data/birds"),
        (["birds:~/birds"], "inside the task's folder"),
        (["birds:"], "inside the task's folder"),
        (["birds:../x"], "leaves the task's folder"),
        (["birds:a", "birds:b"], "only one path"),
        (["birds:a", "fish:a/b"], "one inside the other"),
    ],
)
def test_a_bad_path_for_a_data_set_is_refused(lab, bo, references, cause):
    publish_dataset(bo)
    publish_dataset(bo, name="fish")
    assert cause in bo.refusal_detail("POST", "tasks/", task_body(datasets=references))


def test_results_become_a_data_set_with_no_copy_and_outlast_their_task(lab, bo, stored_files, committed):
    task = bo.book()
    lab.start(task)
    body = {"name": "features", "task": task.id, "path": "out"}
    assert bo.refused("POST", "datasets/", body) == (409, "not_final")

    lab.send_files(task, {"out/a": b"features", "notes": b"other"})
    lab.finish(task)
    assert "no results in a folder 'typo'" in bo.refusal_detail("POST", "datasets/", body | {"path": "typo"})
    assert bo.ok("POST", "datasets/", body)["size_bytes"] == len(b"features")

    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert stored_files().count(b"features") == 1
    assert b"other" not in b"".join(stored_files())


def test_the_page_asks_before_results_replace_a_data_set(lab, bo):
    publish_dataset(bo)
    task = bo.book()
    lab.run(task, {"a": b"four"})
    route = f"/tasks/{task.id}/data-set/"
    assert "with that name already" in bo.browser().post(route, {"name": "birds"}).text
    assert bo.browser().post(route, {"name": "birds", "replaces": "on"}).status_code == 302
    assert bo.listed("datasets/", "size_bytes") == [4]
