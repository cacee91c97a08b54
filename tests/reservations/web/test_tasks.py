from tests.reservations.cast import seconds_until


def listed(person, query):
    return [task.pk for task in person.browser().get(f"/tasks/?{query}").context["page"]]


def test_tasks_are_found_by_words_state_and_array(world, lab, bo, outsider):
    done = bo.book(name="Birds", command=["python", "zählen.py"])
    lab.run(done)
    world.jump(1)
    array, _ = bo.book(name="birds again", array={"indices": [2, 1]}), outsider.book(name="birds")
    assert (listed(bo, "q=BIRDS"), listed(bo, "q=birds+zählen.py")) == ([array.id, done.id], [done.id])
    assert (listed(bo, f"q={done.id}"), listed(bo, "state=waiting")) == ([done.id], [array.id])
    assert (listed(bo, f"array={array.id}"), listed(outsider, f"array={array.id}")) == ([p.id for p in array.parts], [])
    assert (len(listed(bo, "state=asleep")), "No task matches" in bo.browser().get("/tasks/?q=%25").text) == (2, True)


def test_chosen_tasks_are_cancelled_but_never_anothers(lab, bo, outsider):
    tasks = [bo.book(), bo.book(), outsider.book()]
    assert "Cancel 1 task?" in bo.browser().post("/tasks/chosen/", {"cancel": "", "ids": [tasks[1].id]}).text
    reply = bo.browser().post(
        "/tasks/chosen/?state=waiting", {"cancel": "", "confirmed": "", "ids": [tasks[0].id, tasks[2].id, "\0"]}
    )
    assert (reply.url, [task["state"] for task in tasks]) == (
        "/tasks/?state=waiting",
        ["cancelled", "scheduled", "scheduled"],
    )


def test_files_are_deleted_only_after_asking_and_only_of_tasks_that_have_ended(lab, bo):
    lab.run(done := bo.book(), {"out": b"1"})
    client, chosen = bo.browser(), {"ids": [done.id, bo.book().id]}
    assert ("for good" in client.post("/tasks/chosen/", chosen).text, len(done.files)) == (True, 1)
    page = client.post("/tasks/chosen/", chosen | {"confirmed": ""}, follow=True).text
    assert ("has not ended" in page, "files of 1 task" in page, done.files) == (True, True, {})


def test_a_task_is_extended_and_cancelled_and_a_refusal_keeps_what_was_typed(lab, bo):
    lab.start(task := bo.book())
    client, path = bo.browser(), f"/tasks/{task.id}/"
    assert 'value="soonish"' in client.post(path, {"seconds": "soonish"}).text
    assert "Extended by 5" in client.post(path, {"seconds": "5m"}, follow=True).text
    assert seconds_until(task["reserved_until"]) == 900
    client.post(f"{path}cancel/")
    lab.finish(task, 137, stopped=True)
    assert task["state"] == "cancelled"


def test_the_page_says_why_a_task_was_moved_and_lists_its_attempts(world, lab, bo, owner):
    lab.start(task := bo.book(resumable=True))
    world.machine("spare")
    world.wait(60)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.finish(task, 137, stopped=True)
    page = bo.browser().get(f"/tasks/{task.id}/").text
    assert ("1. lab" in page, "Stopped after 1" in page, "It was moved" in page) == (True, True, True)


def test_a_tasks_charts_have_only_its_own_gpu_and_its_own_time(world, bo):
    lab = world.machine(models=["T4", "T4"])
    task, client = bo.book(), bo.browser()
    assert client.get(f"/tasks/{task.id}/telemetry/").json()["times"] == []

    def busy(percent):
        lab.gpus = [gpu | {"utilisation_percent": percent} for gpu in lab.gpus]
        world.wait(10)

    busy(11)
    world.jump(1)
    lab.start(task)
    busy(50)
    lab.finish(task)
    busy(22)
    assert client.get(f"/tasks/{task.id}/telemetry/").json()["utilisation_percent"] == [[50]]


def test_notices_are_counted_shown_as_text_and_marked_as_read(lab, bo):
    lab.run(bo.book(name="<b>bold</b>"))
    client = bo.browser()
    page = client.get("/notices/").text
    assert ("&lt;b&gt;bold" in page, "<b>" in page, '"count">2<' in page) == (True, False, True)
    assert '"count"' not in client.post("/notices/", follow=True).text
