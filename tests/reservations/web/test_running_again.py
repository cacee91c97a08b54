"""Running a task again after its template has been edited or deleted."""

import pytest

from reservations.models import SiteTemplate, Task
from tests.support.archives import tar

DEFINITION = """
title = "Fit"
command = ["fit", "--size={size}", "--rate={rate}"]
params = { size = { type = "number", default = 1 }, rate = { type = "number", default = 1 } }
"""


@pytest.fixture
def task(lab, bo):
    SiteTemplate.objects.create(name="fit", definition=DEFINITION)
    inputs = [{"upload": bo.upload(tar({"data": b""})), "unpack": True}]
    task = bo.book(command=None, template="fit", params={"size": 3, "rate": 0.5}, cpus=2, inputs=inputs)
    lab.run(task)
    return task


def book_again(task, query="", **changes):
    """Open the page and press Book. Return the page's text and the new task."""
    client = task.person.browser()
    path = f"/book/?again={task.id}{query}"
    page = client.get(path)
    shown = {field.name: field.value() for field in page.context["form"] if field.value()}
    booked = client.post(path, shown | changes)
    assert booked.status_code == 302, booked.context["form"].errors
    return page.text, Task.objects.exclude(pk=task.id).get()


def test_a_renamed_parameter_is_named_and_the_others_are_kept(task):
    SiteTemplate.objects.update(definition=DEFINITION.replace("size", "width"))
    page, again = book_again(task)
    assert "for size, so that is left out" in page
    assert again.program.command == ["fit", "--width=1", "--rate=0.5"]


def test_a_number_that_has_become_a_boolean_takes_its_default(task):
    SiteTemplate.objects.update(definition=DEFINITION.replace('"number", default = 1', '"boolean", default = false', 1))
    page, again = book_again(task)
    assert "for size, so that is left out" in page
    assert again.program.command == ["fit", "--size=false", "--rate=0.5"]


@pytest.mark.parametrize("nothing", [None, ""])
def test_the_api_says_how_to_leave_out_a_parameter_that_has_gone(bo, task, nothing):
    SiteTemplate.objects.update(definition=DEFINITION.replace("size", "width"))
    assert "or an empty one" in bo.refusal_detail("POST", f"{task.path}rerun/", {"params": {"width": 4}})
    again = bo.ok("POST", f"{task.path}rerun/", {"params": {"width": 4, "size": nothing}})
    assert again["command"] == ["fit", "--width=4", "--rate=0.5"]


def test_without_its_template_the_files_and_options_go_to_a_command(task):
    SiteTemplate.objects.all().delete()
    page, again = book_again(task, command="fit")
    assert "Its template fit has been deleted" in page
    assert again.program.command == ["fit"]
    assert again.resources.cpus == 2
    assert again.inputs.count() == 1


def test_without_its_template_another_can_be_chosen(task):
    SiteTemplate.objects.update(name="fit-2")
    _, again = book_again(task, query="&template=fit-2")
    assert again.program.command == ["fit", "--size=3", "--rate=0.5"]


def test_a_form_that_was_open_while_its_template_changed_books_nothing(bo, task):
    form = {"gpus": 1, "param_size": "99", "param_rate": "1", "name": "my run"}
    SiteTemplate.objects.update(definition=DEFINITION.replace("size", "width"))
    assert "and has no size" in bo.browser().post("/book/?template=fit", form).text

    SiteTemplate.objects.all().delete()
    page = bo.browser().post("/book/?template=fit", form).text
    assert "has been deleted" in page
    assert 'value="my run"' in page
    assert Task.objects.count() == 1


def test_a_whole_number_is_shown_as_it_was_typed(bo, task):
    client = bo.browser()
    client.post("/book/?template=fit", {"gpus": 1, "param_size": "7", "param_rate": "1"})
    page = client.get(f"/tasks/{Task.objects.exclude(pk=task.id).get().pk}/").text
    assert ", size 7" in page
    assert ", size 7.0" not in page


def test_the_page_offers_the_files_that_a_task_left(lab, bo, task):
    assert "resume" not in bo.browser().get(f"/book/?again={task.id}").context["form"].fields
    assert "left no files" in bo.refusal_detail("POST", f"{task.path}rerun/", {"resume": True})

    crashed = bo.book()
    lab.run(crashed, {"step1": b"1"}, exit_code=1)
    bo.browser().post(f"/book/?again={crashed.id}", {"command": "fit", "gpus": 1, "resume": "on"})
    assert Task.objects.get(program__command=["fit"]).dependencies.get().earlier_id == crashed.id
