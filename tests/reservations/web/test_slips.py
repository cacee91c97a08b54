"""Forms that are sent twice, and forms that were left open."""

import re

import pytest
from django.test import Client

from reservations.models import ApiToken, Host, Invitation, Quota, Task, User, Window
from tests.reservations.cast import seconds_until

BLACKOUT = {"kind": "blackout", "start": "2027-03-05T00:00", "end": "2027-03-06T00:00", "timezone": "UTC", "save": 1}


def open_form(client, path):
    """Open a page, and return the hidden fields that its form would send."""
    inputs = re.findall(
        r'<input type="hidden" name="(csrfmiddlewaretoken|version)" value="(\w+)"', client.get(path).text
    )
    return dict(inputs)


@pytest.mark.parametrize(
    ("path", "fields", "model"),
    [
        ("/book/", {"command": "true", "gpus": 1}, Task),
        ("/tokens/", {"name": "laptop"}, ApiToken),
        ("/invite/", {"email": "zoe@example.org"}, Invitation),
        ("/hosts/add/", {"name": "new"}, Host),
    ],
)
def test_a_form_that_is_sent_twice_acts_once_and_gets_the_same_reply(lab, admin, path, fields, model):
    client = admin.browser()
    count_before = model.objects.count()
    form = open_form(client, path) | fields
    first = client.post(path, form)
    second = client.post(path, form)
    assert second.url == first.url
    assert model.objects.count() == count_before + 1


def test_a_blackout_is_published_once(lab, owner):
    client = owner.browser()
    path = f"/hosts/{lab.id}/lending/once/"
    form = open_form(client, path) | BLACKOUT | {"gpu_uuids": "GPU-lab-0"}
    for _ in range(2):
        assert client.post(path, form, headers={"HX-Request": "true"})["HX-Redirect"] == path
    assert Window.objects.filter(kind="blackout").count() == 1


def test_a_late_repeat_is_told_so_and_a_new_page_acts_again(world, lab, bo):
    task = bo.book(time_seconds=600)
    lab.start(task)
    client = bo.browser()
    path = f"/tasks/{task.id}/"
    form = open_form(client, path) | {"seconds": "5m"}
    client.post(path, form)
    world.jump(60)
    assert "You have sent this already" in client.post(path, form, follow=True).text
    assert seconds_until(task["reserved_until"]) == 840

    client.post(path, open_form(client, path) | {"seconds": "5m"})
    assert seconds_until(task["reserved_until"]) == 1140


def test_a_form_acts_again_once_it_is_edited_or_after_it_was_refused(world, bo):
    client = bo.browser()
    form = open_form(client, "/book/") | {"command": "true", "gpus": 1}
    assert "No host has" in client.post("/book/", form).text

    world.machine()
    client.post("/book/", form)
    client.post("/book/", form | {"command": "false"})
    assert Task.objects.count() == 2


def test_a_second_click_on_create_account_is_signed_in_too(admin):
    link = admin.ok("POST", "invitations/", {"email": "zoe@example.org"})["url"]
    first_click = Client()
    form = open_form(first_click, link) | {"username": "zoe", "password": "a long passphrase"}
    second_click = Client()
    second_click.cookies.load({name: cookie.value for name, cookie in first_click.cookies.items()})
    first_click.post(link, form)
    assert "Welcome." in second_click.post(link, form, follow=True).text


def test_a_new_secret_survives_a_reload_but_only_for_its_user_and_for_minutes(world, owner, admin):
    client = owner.browser()
    address = client.post("/hosts/add/", {"name": "new"}).url
    token = client.get(address).context["join_token"]
    assert token in client.get(address).text
    assert token not in admin.browser().get(address).text

    world.jump(3600)
    assert token not in client.get(address).text


def test_a_form_that_was_left_open_does_not_reopen_an_account(admin, bo):
    client = admin.browser()
    path = f"/people/{bo.user.pk}/"
    form = open_form(client, path) | {"save": "", "email": "new@example.org", "is_active": "on"}
    admin.ok("PATCH", "users/bo/", {"is_active": False})
    assert "changed after you opened the page" in client.post(path, form).text
    assert not User.objects.get(username="bo").is_active


def test_every_form_that_edits_notices_that_it_is_stale(lab, admin):
    client = admin.browser()
    paths = [
        "/account/",
        "/quotas/everyone/",
        f"/hosts/{lab.id}/settings/",
        f"/hosts/{lab.id}/lending/",
        f"/admin/reservations/user/{admin.user.pk}/change/",
        "/templates/detect-objects/edit/",
    ]
    forms = {path: open_form(client, path) | {"save": ""} for path in paths}
    for path, form in forms.items():
        assert "changed after you opened the page" not in client.post(path, form | {"email": "?", "gpus": "?"}).text

    admin.ok("PATCH", "users/root/", {"email": "new@example.org"})
    admin.ok("PATCH", "quotas/everyone/", {"gpus": 1})
    admin.ok("PATCH", lab.path, {"cpus": 1})
    lab.lend(end=3600, rrule="FREQ=WEEKLY;BYDAY=MO")
    client.post(paths[-1], {"name": "detect-objects", "definition": 'title = "A"\ncommand = ["a"]'})
    for path, form in forms.items():
        assert "changed after you opened the page" in client.post(path, form).text, path
    assert Quota.objects.get().gpus == 1
