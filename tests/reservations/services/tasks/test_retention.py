from reservations.models import Task


def test_deleting_a_tasks_files_leaves_nothing_but_what_another_task_has(lab, bo, stored, committed):
    inputs = [{"upload": bo.upload(content), "path": content.decode()} for content in (b"own", b"shared")]
    task, _ = bo.book(inputs=inputs, secrets={"KEY": "value"}), bo.book(inputs=inputs[1:])
    assert bo.refused("DELETE", f"{task.path}files/") == (409, "not_final")
    lab.put(f"attempts/{lab.start(task)}/log", b"private")
    lab.send_files(task, {"out": b"result"})
    lab.finish(task, 1)
    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert (stored(), task.files, task.log().content, task["state"]) == ([b"shared"], {}, b"", "failed")
    assert (Task.objects.get(pk=task.id).sealed_secrets, "private" in str(bo.ok("GET", "notices/"))) == ("", False)
    assert bo.refused("POST", f"{task.path}rerun/", {}) == (409, "files_deleted")
