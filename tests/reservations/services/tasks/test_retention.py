"""Borrowers deleting a task's files."""

from reservations.models import Task


def test_deleting_a_tasks_files_leaves_nothing_but_what_another_task_has(lab, bo, stored_files, committed):
    own_input = {"upload": bo.upload(b"own"), "path": "own"}
    shared_input = {"upload": bo.upload(b"shared"), "path": "shared"}
    task = bo.book(inputs=[own_input, shared_input], secrets={"KEY": "value"})
    bo.book(inputs=[shared_input])
    assert bo.refused("DELETE", f"{task.path}files/") == (409, "not_final")

    token = lab.start(task)
    lab.put(f"attempts/{token}/log", b"private")
    lab.send_files(task, {"out": b"result"})
    lab.finish(task, 1)
    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert stored_files() == [b"shared"]
    assert task.files == {}
    assert task.log().content == b""
    assert task["state"] == "failed"
    assert Task.objects.get(pk=task.id).program.sealed_secrets == ""
    assert "private" not in str(bo.ok("GET", "notices/"))
    assert bo.refused("POST", f"{task.path}rerun/", {}) == (409, "files_deleted")
