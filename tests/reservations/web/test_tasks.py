"""The list of tasks, a task's page and the notices."""

import pytest

from tests.reservations.cast import seconds_until


def found_ids(person, query):
    return [task.pk for task in person.browser().get(f"/tasks/?{query}").context["page"]]


def test_tasks_are_found_by_words_state_and_array(world, lab, bo, outsider):
    done = bo.book(name="Birds", command=["python", "zählen.py"])
    lab.run(done)
    world.jump(1)
    array = bo.book(name="birds again", array={"indices": [2, 1]})
    outsider.book(name="birds")
    assert found_ids(bo, "q=BIRDS") == [array.id, done.id]
    assert found_ids(bo, "q=birds+zählen.py") == [done.id]
    assert found_ids(bo, f"q={done.id}") == [done.id]
    assert found_ids(bo, "state=waiting") == [array.id]
    assert found_ids(bo, f"array={array.id}") == [part.id for part in array.parts]
    assert found_ids(outsider, f"array={array.id}") == []
    assert len(found_ids(bo, "state=asleep")) == 2
    assert "No task matches" in bo.browser().get("/tasks/?q=%25").text


def test_chosen_tasks_are_cancelled_but_never_anothers(lab, bo, outsider):
    chosen = bo.book()
    unconfirmed = bo.book()
    outsiders = outsider.book()
    assert "Cancel 1 task?" in bo.browser().post("/tasks/chosen/", {"cancel": "", "ids": [unconfirmed.id]}).text

    reply = bo.browser().post(
        "/tasks/chosen/?state=waiting", {"cancel": "", "confirmed": "", "ids": [chosen.id, outsiders.id, "\0"]}
    )
    assert reply.url == "/tasks/?state=waiting"
    assert chosen["state"] == "cancelled"
    assert unconfirmed["state"] == "scheduled"
    assert outsiders["state"] == "scheduled"


def test_files_are_deleted_only_after_asking_and_only_of_tasks_that_have_ended(lab, bo):
    done = bo.book()
    lab.run(done, {"out": b"1"})
    client = bo.browser()
    chosen = {"ids": [done.id, bo.book().id]}
    assert "for good" in client.post("/tasks/chosen/", chosen).text
    assert len(done.files) == 1

    page = client.post("/tasks/chosen/", chosen | {"confirmed": ""}, follow=True).text
    assert "has not ended" in page
    assert "files of 1 task" in page
    assert done.files == {}


def test_a_task_is_extended_and_cancelled_and_a_refusal_keeps_what_was_typed(lab, bo):
    task = bo.book()
    lab.start(task)
    client = bo.browser()
    path = f"/tasks/{task.id}/"
    assert 'value="soonish"' in client.post(path, {"seconds": "soonish"}).text
    assert "Extended by 5" in client.post(path, {"seconds": "5m"}, follow=True).text
    assert seconds_until(task["reserved_until"]) == 900

    assert "Cancel the task?" in client.post(f"{path}cancel/").text
    assert task["reason"] == "started"

    page = client.post(f"{path}cancel/", {"confirmed": ""}, follow=True).text
    assert 'id="extend"' not in page
    assert 'id="cancel"' not in page
    lab.finish(task, 137, stopped=True)
    assert task["state"] == "cancelled"
    assert 'data-when-empty="It printed nothing."' in client.get(path).text


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("étude", ["named", "typed", "from a Mac"]),
        ("ÉTUDE.PY", ["typed"]),
        (",", ["with a list"]),
        ("[", ["with a list"]),
        ('"', []),
        ("u00", []),
        (".*", []),
    ],
)
def test_a_search_sees_commands_and_names_as_people_do(lab, bo, words, found):
    tasks = {
        "named": bo.submit(name="Étude 1"),
        "typed": bo.submit(command=["python", "Étude.py"]),
        "from a Mac": bo.submit(name="E\N{COMBINING ACUTE ACCENT}tude"),
        "with a list": bo.submit(command=["run", "sizes=[1,2]"]),
    }
    page = bo.browser().get("/tasks/", {"q": words}).context["page"]
    assert {task.pk for task in page} == {tasks[name].id for name in found}


def test_the_page_says_why_a_task_was_moved_and_lists_its_attempts(world, lab, bo, owner):
    task = bo.book(resumable=True)
    lab.start(task)
    world.machine("spare")
    world.wait(60)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.finish(task, 137, stopped=True)
    page = bo.browser().get(f"/tasks/{task.id}/").text
    assert "1. lab" in page
    assert "Stopped after 1" in page
    assert "It was moved" in page


def test_a_tasks_charts_have_only_its_own_gpu_and_its_own_time(world, bo):
    lab = world.machine(models=["T4", "T4"])
    task = bo.book()
    client = bo.browser()
    assert client.get(f"/tasks/{task.id}/telemetry/").json()["times"] == []

    def report_load(percent):
        lab.gpus = [gpu | {"utilisation_percent": percent} for gpu in lab.gpus]
        world.wait(10)

    report_load(11)
    world.jump(1)
    lab.start(task)
    report_load(50)
    lab.finish(task)
    report_load(22)
    assert client.get(f"/tasks/{task.id}/telemetry/").json()["utilisation_percent"] == [[50]]


def test_notices_are_counted_shown_as_text_and_marked_as_read(lab, bo):
    lab.run(bo.book(name="<b>bold</b>"))
    client = bo.browser()
    page = client.get("/notices/").text
    assert "&lt;b&gt;bold" in page
    assert "<b>" not in page
    assert '"count">2<' in page
    assert '"count"' not in client.post("/notices/", follow=True).text
