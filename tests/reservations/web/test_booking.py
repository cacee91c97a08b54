"""The booking form and its quotes."""

import html
import json
import re
import shlex

import pytest

from gputide.cli.borrowers.run import run
from gputide.cli.borrowers.task_options import body_of
from reservations.models import Task
from tests.reservations.cast import BookedTask, later, plan
from tests.support.archives import tar

FORM = {"command": "true", "gpus": 1}


def task_redirected_to(person, response):
    task_id = response.url.split("/")[2]
    return BookedTask(person, task_id)


def offered_values(page):
    """Return the values that each of a quote's buttons would fill in."""
    return [json.loads(html.unescape(values)) for values in re.findall(r'data-values="(.*?)"', page.text)]


def test_times_are_read_and_shown_in_the_viewers_zone_which_is_named(lab, bo):
    client = bo.browser()
    client.cookies["zone"] = "Europe%2FBerlin"
    form = FORM | {"when": "start_at", "moment": "2027-03-01T19:00"}
    assert "Starts <b>today 19:00</b>" in client.post("/book/quote/", form).text

    page = client.post("/book/", form, follow=True).text
    assert Task.objects.get().timing.start_at.hour == 18
    assert "Europe/Berlin" in page
    assert "18:00" not in page


def test_a_refused_booking_keeps_what_was_typed_and_sent(lab, bo):
    inputs = json.dumps([{"upload": bo.upload(b"pass"), "path": "my train.py", "name": "my train.py"}])
    client = bo.browser()
    form = {"command": "python 'my train.py'", "time_seconds": "2h", "inputs": inputs}
    refused = client.post("/book/", form | {"gpus": 9})
    assert "No host has 9" in refused.text

    kept_values = {name: refused.context["form"][name].value() for name in form}
    client.post("/book/", kept_values | {"gpus": 1})
    task = Task.objects.get()
    assert task.program.command == ["python", "my train.py"]
    assert task.timing.time_seconds == 7200
    assert task.inputs.get().path == "my train.py"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": "echo a >f"}, "No shell reads this"),
        ({"command": "cd a; ls"}, "No shell reads this"),
        ({"command": "A=1 ls"}, "No shell reads this"),
        ({"command": "ls '>' 2>&1"}, "No shell reads this"),
        ({"command": "ls *.mp4"}, "* would not be expanded"),
        ({"command": "ls ~/data"}, "~ would not be expanded"),
        ({"command": "fit --out=~/runs"}, "~ would not be expanded"),
        ({"command": "echo $HOME"}, "$HOME would not be expanded"),
        ({"command": 'echo "${HOME}/a"'}, "${HOME} would not be expanded"),
        ({"command": "echo 'a"}, "is not closed"),
        ({"time_seconds": "99d"}, "at most 30 days"),
        ({"when": "deadline"}, "Choose a date"),
        ({"when": "start_at", "moment": "9999-01-01T00:00"}, "this century"),
        ({"inputs": "[1]"}, "Choose the files again"),
        ({"inputs": '[{"upload": "unknown"}]'}, "upload"),
    ],
)
def test_a_booking_that_would_do_something_else_is_refused_and_so_is_its_quote(lab, bo, fields, cause):
    for path in ("/book/", "/book/quote/"):
        assert cause in str(bo.browser().post(path, FORM | fields).context["form"].errors)
    assert not Task.objects.exists()


def test_a_quote_offers_another_gpu_and_says_what_would_fit(world, lab, bo):
    world.machine("later", models=["T4"], lend=False).lend(start=7 * 3600, end=30 * 3600)
    quote = bo.browser().post("/book/quote/", FORM | {"time_seconds": "1h"}).text
    assert "Starts <b>now</b>" in quote
    assert "Another GPU, today 19:00" in quote

    quote = bo.browser().post("/book/quote/", FORM | {"time_seconds": "12h", "host": lab.id}).text
    assert "It does not fit" in quote


def test_the_command_that_is_shown_books_the_same(lab, bo):
    form = {
        "command": "sh -c 'echo $HOME > f'",
        "name": "--it's mine",
        "gpus": 1,
        "gpu_model": "RTX 4090",
        "min_gpu_memory_mib": "20G",
        "cpus": 3,
        "memory_mib": "1500M",
        "time_seconds": "1h30m5s",
        "when": "not_before",
        "moment": "2027-03-01T15:00",
        "workload": "a b",
        "work_units": 2.5,
        "resumable": "on",
    }
    client = bo.browser()
    words = shlex.split(client.post("/book/quote/", form).context["command_line"])
    options = run.make_context("run", words[2:]).params
    for name in ("include", "detach", "dry_run", "yes", "as_json"):  # These steer the CLI, and are not sent.
        options.pop(name, None)
    assert words[:2] == ["gputide", "run"]

    typed = bo.book(**body_of(options) | {"install": False})
    clicked = task_redirected_to(bo, client.post("/book/", form))
    # The API does not show every field of a request, so the stored rows are compared.
    columns = [
        "name",
        "program__command",
        "program__workload",
        "program__work_units",
        "resources__gpus",
        "resources__gpu_model",
        "resources__min_gpu_memory_mib",
        "resources__cpus",
        "resources__memory_mib",
        "timing__time_seconds",
        "timing__not_before",
        "timing__resumable",
    ]
    rows = Task.objects.values(*columns)
    assert rows.get(pk=typed.id) == rows.get(pk=clicked.id)


def test_a_task_runs_again_with_its_files_and_all_that_the_form_does_not_show(lab, bo):
    inputs = [{"upload": bo.upload(tar({"train.py": b""})), "unpack": True}]
    task = bo.book(name="first", cpus=2, env={"A": "1"}, inputs=inputs)
    lab.run(task)
    client = bo.browser()
    path = f"/book/?again={task.id}"
    shown = {field.name: field.value() for field in client.get(path).context["form"] if field.value()}
    again = task_redirected_to(bo, client.post(path, shown | {"cpus": 4}))
    plan()
    assert again["name"] == "first"
    assert again["cpus"] == 4
    assert again["time_seconds"] == 600
    assert len(lab.assignment(again).inputs) == 1
    assert lab.assignment(again).env["A"] == "1"

    bo.ok("DELETE", f"{task.path}files/")
    assert "submitted anew" in client.post(path, shown).text
    assert Task.objects.count() == 2


def test_what_is_quoted_or_has_several_lines_stays_as_it_is(lab, bo):
    command = ["sh", "-c", 'echo \'a;\' "\\">"\necho b | wc', "A=1"]
    task = bo.book(command=command)
    lab.run(task)
    client = bo.browser()
    path = f"/book/?again={task.id}"
    field = client.get(path).context["form"]["command"]
    as_a_browser_sends_it = field.value().replace("\n", "\r\n")
    again = task_redirected_to(bo, client.post(path, FORM | {"command": as_a_browser_sends_it}))
    assert field.widget_type == "textarea"
    assert again["command"] == command


def test_the_line_for_running_again_is_shown_only_where_it_does_the_same(world, bo):
    lab = world.machine(models=["T4", "T4"])
    task = bo.book(gpus=2, cpus=3, command=["true"])
    lab.run(task)
    client = bo.browser()
    path = f"/book/quote/?again={task.id}"
    form = FORM | {"time_seconds": "10m"}
    assert " --gpus 1 --cpus 3 " in client.post(path, form | {"cpus": 3}).context["command_line"]
    assert client.post(path, form).context["command_line"] == ""


def test_the_time_that_a_quote_offers_instead_does_fit(lab, bo, owner, outsider):
    owner.ok("PATCH", lab.path, {"holds": True, "accounts": {"bo": "bo"}})
    outsider.book(start_at=later(3600), time_seconds=3600)
    client = bo.browser()
    form = {"gpus": 1, "time_seconds": "1h", "when": "start_at", "moment": "2027-03-01T13:30"}
    page = client.post("/book/quote/?hold=1", form)
    (alternative,) = [values for values in offered_values(page) if "moment" in values]
    assert client.post("/book/quote/?hold=1", form | alternative).context["quote"].fits


@pytest.mark.parametrize("asked", [{"gpus": 9}, {"time_seconds": "12h"}, {"cpus": 99}, {"gpu_model": "H100"}])
def test_each_suggestion_books_with_its_own_values(lab, bo, asked):
    client = bo.browser()
    suggestions = offered_values(client.post("/book/quote/", FORM | asked))
    assert suggestions

    for values in suggestions:
        filled_in = {name: "" if value is None else value for name, value in values.items()}
        task = task_redirected_to(bo, client.post("/book/", FORM | asked | filled_in))
        plan()
        assert task["state"] == "scheduled"
        bo.ok("POST", f"{task.path}cancel/")


def test_a_task_that_would_get_no_place_is_queued_only_after_asking(lab, bo):
    client = bo.browser()
    form = FORM | {"time_seconds": "2h", "when": "deadline", "moment": "2027-03-01T13:00"}
    assert "fail at its deadline" in client.post("/book/", form).text
    assert 'value="2h"' in client.post("/book/", form | {"change": ""}).text
    assert not Task.objects.exists()

    client.post("/book/", form | {"confirmed": ""})
    assert Task.objects.count() == 1


@pytest.mark.parametrize(
    "line", ["ls '*.txt' '~' '$HOME'", "fit data~1 lr=5$", 'sh -c "echo $HOME"', 'echo "a * b" \\$HOME "\\$HOME"']
)
def test_what_a_shell_would_not_expand_is_booked(lab, bo, line):
    task = task_redirected_to(bo, bo.browser().post("/book/", FORM | {"command": line}))
    assert task["command"][0] == line.split()[0]


def test_a_quote_with_no_history_offers_a_trial_that_the_form_can_book(lab, bo):
    client = bo.browser()
    assert "tick “Only try it now, for one minute”" in client.post("/book/quote/", FORM).text
    assert client.post("/book/quote/", FORM | {"check": "on"}).context["command_line"] == "gputide run --check -- true"
    assert task_redirected_to(bo, client.post("/book/", FORM | {"check": "on"}))["check"]
