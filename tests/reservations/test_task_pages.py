import pytest

from reservations.models import Task
from tests.reservations.cast import Booked, plan


def listed(person, query):
    return [task.pk for task in person.browser().get(f"/?{query}").context["page"]]


def test_tasks_are_found_by_words_state_and_array(world, lab, bo, outsider):
    done = bo.book(name="Birds", command=["python", "count.py"])
    lab.run(done)
    world.jump(1)
    array, _ = bo.book(name="birds again", array={"indices": [2, 1]}), outsider.book(name="birds")
    assert (listed(bo, "q=BIRDS"), listed(bo, "q=birds+count.py")) == ([array.id, done.id], [done.id])
    assert (listed(bo, f"q={done.id}"), listed(bo, "state=waiting")) == ([done.id], [array.id])
    assert (listed(bo, f"array={array.id}"), listed(outsider, f"array={array.id}")) == ([p.id for p in array.parts], [])
    assert (len(listed(bo, "state=asleep")), "No task matches" in bo.browser().get("/?q=%25").text) == (2, True)


def test_chosen_tasks_are_cancelled_but_never_anothers(lab, bo, outsider):
    tasks = [bo.book(), bo.book(), outsider.book()]
    reply = bo.browser().post("/tasks/cancel/?state=waiting", {"ids": [tasks[0].id, tasks[2].id, "\0"]})
    assert (reply.url, [task["state"] for task in tasks]) == (
        "/?state=waiting",
        ["cancelled", "scheduled", "scheduled"],
    )


def test_a_task_runs_again_until_its_files_are_deleted(lab, bo):
    lab.run(task := bo.book(name="first", cpus=2), {"out": b"1"})
    client = bo.browser()
    again = Booked(bo, client.post(f"/tasks/{task.id}/rerun/").url.split("/")[2])
    plan()
    assert (again["name"], again["cpus"], again["state"]) == ("first", 2, "scheduled")
    assert "has not ended" in client.post(f"/tasks/{again.id}/delete-files/").text
    assert ("for good" in client.get(f"/tasks/{task.id}/delete-files/").text, len(task.files)) == (True, 1)
    client.post(f"/tasks/{task.id}/delete-files/")
    assert ("submitted anew" in client.post(f"/tasks/{task.id}/rerun/", follow=True).text, Task.objects.count()) == (
        True,
        2,
    )


def test_notices_are_counted_shown_as_text_and_marked_as_read(lab, bo):
    lab.run(bo.book(name="<b>bold</b>"))
    client = bo.browser()
    page = client.get("/notices/").text
    assert ("&lt;b&gt;bold" in page, "<b>" in page, '"count">2<' in page) == (True, False, True)
    assert '"count"' not in client.post("/notices/", follow=True).text


@pytest.mark.parametrize("path", ["/", "/notices/"])
def test_a_list_takes_as_many_queries_however_long_it_is(lab, bo, path, django_assert_max_num_queries):
    for _ in range(6):
        lab.run(bo.book())
    client = bo.browser()
    with django_assert_max_num_queries(5):
        assert "default-src 'self'" in client.get(path)["Content-Security-Policy"]
