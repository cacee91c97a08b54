import re

import pytest
from django.contrib import admin
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import reverse

from reservations.models import Delivery, SiteTemplate, Task, TrainedModel, User, Window
from reservations.services.accounts import password_path
from reservations.web.accounts import setup_path
from tests.reservations.cast import Person, later


def test_the_setup_link_makes_one_admin_and_then_stops_working(db, client):
    assert client.get("/setup/guess/").status_code == 404
    assert "too common" in client.post(setup_path(), {"username": "ada", "password": "password"}).text
    assert client.post(setup_path(), {"username": "ada", "password": "a long passphrase"}).url == "/hosts/"
    assert User.objects.get().is_superuser
    assert Client().get(setup_path()).status_code == 404


def test_a_password_link_works_once(bo, client):
    link = password_path(bo.user)
    client.post(client.get(link).url, {"new_password1": "a long passphrase", "new_password2": "a long passphrase"})
    assert client.get("/").status_code == 200
    assert "has been used" in Client().get(link).text


def test_guessing_passwords_is_slowed_down(bo, client):
    def sign_in(password):
        return client.post("/accounts/login/", {"login": "bo", "password": password})

    for _ in range(10):
        assert "not correct" in sign_in("guess").text
    assert "Too many" in sign_in("correct horse").text


def test_pages_need_an_account_and_nobody_can_sign_up(db, client):
    for path in ("/", "/book/", "/hosts/", "/tokens/", "/admin/login/"):
        assert client.get(path).url.startswith("/accounts/login/")
    assert client.get("/accounts/signup/").status_code == 404


def test_a_token_is_shown_once_and_can_be_revoked(bo):
    client = bo.browser()
    token = re.search(r"gt_\w+", client.post("/tokens/", {"name": "laptop"}).text)[0]
    api = Client(headers={"Authorization": f"Bearer {token}"})
    assert (api.get("/api/v1/me/").json()["username"], token in client.get("/tokens/").text) == ("bo", False)
    client.post(f"/tokens/{bo.user.tokens.get(name='laptop').pk}/revoke/")
    assert api.get("/api/v1/me/").status_code == 401


def test_times_are_read_and_shown_in_the_viewers_zone(lab, bo):
    client = bo.browser()
    client.cookies["zone"] = "Europe%2FBerlin"
    form = {"command": "true", "gpus": 1, "when": "start_at", "moment": "2027-03-01T19:00"}
    assert "Starts today 19:00 CET" in client.post("/book/quote/", form).text
    client.post("/book/", form)
    assert Task.objects.get().start_at.hour == 18


def test_a_refused_booking_keeps_what_was_typed_and_sent(lab, bo):
    client, form = bo.browser(), {"command": "python 'my train.py'", "gpus": 9, "time_seconds": "2h"}
    refused = client.post("/book/", form | {"files": SimpleUploadedFile("my train.py", b"pass")})
    assert ("No host has 9" in refused.text, "Already sent: my train.py" in refused.text) == (True, True)
    client.post("/book/", form | {"gpus": 1, "kept": refused.context["form"].data["kept"]})
    task = Task.objects.get()
    assert (task.command, task.time_seconds, task.inputs.get().path) == (["python", "my train.py"], 7200, "my train.py")


def test_a_booking_that_would_quietly_do_something_else_is_refused(lab, bo):
    client, twins = bo.browser(), [SimpleUploadedFile("train.py", content) for content in (b"1", b"2")]
    assert "No shell reads this" in client.post("/book/", {"command": "echo a > f", "gpus": 1}).text
    assert "same name" in client.post("/book/", {"command": "true", "gpus": 1, "files": twins}).text
    assert "at most 30 days" in client.post("/book/", {"command": "true", "gpus": 1, "time_seconds": "99d"}).text
    client.post("/book/", {"command": "sh -c 'echo a > f'", "gpus": 1})
    assert Task.objects.get().command == ["sh", "-c", "echo a > f"]


def test_users_text_stays_text(world, bo, owner):
    hostile = "<script>alert(1)</script>"
    lab = world.machine(hostile, models=[hostile])
    task = bo.book(name=hostile, command=[hostile])
    for person, path in ((bo, "/"), (bo, f"/tasks/{task.id}/"), (bo, "/book/"), (owner, f"/hosts/{lab.id}/")):
        page = person.browser().get(path).text
        assert ("&lt;script&gt;alert" in page, hostile in page) == (True, False)


def test_other_peoples_pages_are_not_found(lab, bo, outsider):
    task, window, client = bo.book(), lab.lend(), outsider.browser()
    for path in (f"/tasks/{task.id}/", f"/tasks/{task.id}/log/", f"/tasks/{task.id}/outputs.zip"):
        assert client.get(path).status_code == 404
    for path in ("telemetry/", "offer/", "join-token/", "windows/", "reclaim/", "reclaim/undo/"):
        assert client.post(f"/hosts/{lab.id}/{path}").status_code == 404
    for path in (f"/tasks/{task.id}/cancel/", f"/tasks/{task.id}/extend/", f"/windows/{window['id']}/delete/"):
        assert client.post(path).status_code == 404
    assert "Who uses it" not in client.get(f"/hosts/{lab.id}/").text


def test_an_owner_publishes_weekly_hours(world, owner):
    lab, client = world.machine(lend=False), owner.browser()
    form = {"kind": "lend", "timezone": "Europe/Berlin", "hours": "Mon-Sun 19:00-08:00; Sat-Sun"}
    assert "not a day of the week" in client.post(f"/hosts/{lab.id}/windows/", form | {"hours": "Moon"}).text
    page = client.post(f"/hosts/{lab.id}/windows/", form, follow=True).text
    assert ("Fri 5 Mar 18:00 UTC to Mon 8 Mar 07:00 UTC" in page, "Sa, Su, all day (Europe/Berlin)" in page) == (
        True,
        True,
    )


def test_changes_that_affect_a_task_are_previewed_first(lab, bo, owner):
    task, client = bo.book(not_before=later(3600)), owner.browser()
    blackout = {"kind": "blackout", "timezone": "UTC", "start": "2027-03-01T12:30", "end": "2027-03-02T00:00"}
    for path, form in (
        (f"/hosts/{lab.id}/windows/", blackout),
        (f"/windows/{Window.objects.get().pk}/delete/", {}),
        (f"/hosts/{lab.id}/reclaim/", {"mode": "now"}),
    ):
        assert f"<code>{task.id}</code> loses its place" in client.post(path, form).text
        assert task["state"] == "scheduled"
    page = client.post(f"/hosts/{lab.id}/reclaim/", {"mode": "now", "confirmed": ""}, follow=True).text
    assert ("Unconfirmed" in page, task["state"]) == (True, "pending")


@pytest.mark.parametrize("model", [m for m in admin.site._registry if m._meta.app_label == "reservations"])
def test_admin_pages_open(lab, bo, model):
    task = bo.book()
    lab.start(task)
    lab.finish(task)
    client, name = Person("root", admin=True).browser(), f"admin:reservations_{model._meta.model_name}"
    assert client.get(reverse(f"{name}_changelist")).status_code == 200
    SiteTemplate.objects.create(name="a", definition="")
    Delivery.objects.create(subject="Hello")
    TrainedModel.objects.create(runs=3, last_run_id=3, verdict="Accepted.")
    assert client.get(reverse(f"{name}_change", args=[model.objects.first().pk])).status_code == 200


def test_admin_actions_go_through_services(lab, bo):
    task = bo.book()
    Person("root", admin=True).browser().post(
        "/admin/reservations/task/", {"action": "cancel", "_selected_action": task.id}
    )
    assert (task["state"], lab.assignment(task)) == ("cancelled", None)
