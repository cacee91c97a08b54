"""People who leave, their hosts, and the last admin."""

import pytest
from django.test import Client

from reservations.models import Invitation, User
from reservations.services.people import tokens
from reservations.services.people.accounts import password_path
from tests.reservations.cast import Person, later, plan

CLOSE = {"save": "", "email": "olga@example.org", "is_owner": "on"}


def set_open(admin, name, is_active):
    admin.ok("PATCH", f"users/{name}/", {"is_active": is_active})
    plan()


def test_the_admin_is_asked_what_becomes_of_a_leavers_hosts(lab, owner, admin, outsider, bo):
    client = admin.browser()
    path = f"/people/{owner.user.pk}/"
    for form in (CLOSE, CLOSE | {"confirmed": ""}):
        assert "Hand it over to otto" in client.post(path, form).text
    assert owner.call("GET", "me/").status_code == 200

    client.post(path, CLOSE | {"confirmed": "", f"owner_{lab.id}": "otto"})
    assert owner.call("GET", "me/").status_code == 401
    assert outsider.ok("GET", lab.path)["owner"] == "otto"
    assert bo.book()["host"] == lab.id


def test_a_leavers_host_gets_no_task_until_it_is_handed_over(lab, admin, bo):
    task = bo.book(not_before=later(60), secrets={"KEY": "secret value"})
    set_open(admin, "olga", False)
    assert lab.beat().assignments == []
    assert bo.listed("hosts/", "name") == []
    assert bo.refused("POST", "tasks/", {"command": ["true"], "check": True})[0] in (409, 422)
    assert admin.ok("GET", lab.path)["withdrawn"]
    assert admin.ok("GET", f"{lab.path}availability/")["results"] == []
    assert "lab is withdrawn" in admin.refusal_detail("POST", "quotes/", {"command": ["true"], "host": "lab"})
    assert "the account of its owner is closed" in admin.browser().get("/dashboard/").text

    admin.ok("PATCH", lab.path, {"owner": "ROOT@example.org"})
    plan()
    assert lab.assignment(task)


def test_an_owner_hands_a_host_to_someone_who_may_lend(lab, owner, outsider):
    join_token = owner.ok("POST", f"{lab.path}join-token/")["join_token"]
    client = owner.browser()
    path = f"/hosts/{lab.id}/hand-over/"
    assert "bo may not lend hosts" in client.post(path, {"owner": "bo"}).text
    assert "There is no user" in client.post(path, {"owner": "zoe"}).text
    assert "now belongs to otto" in client.post(path, {"owner": "Otto"}, follow=True).text
    assert owner.refused("PATCH", lab.path, {"cpus": 1}) == (403, "not_owner")
    assert lab.post("join", {"join_token": join_token, "secret": "a" * 40}).status_code == 403


def test_reopening_an_account_revives_no_way_in_but_its_password(admin, bo):
    session = bo.browser()
    link = password_path(User.objects.get(username="bo"))
    login, login_secret = tokens.begin_login("terminal")
    tokens.answer_login(bo.user, login, allowed=True)
    set_open(admin, "bo", False)
    set_open(admin, "bo", True)

    assert session.get("/").url.startswith("/accounts/login/")
    assert "has been used" in Client().get(link).text
    with pytest.raises(Exception, match="refused, or has expired"):
        tokens.collect_login(login_secret)
    assert (
        Client().post("/accounts/login/", {"login": "bo", "password": "correct horse"}, follow=True).context["user"]
        == bo.user
    )


def test_a_leaver_gets_no_new_account_through_an_invitation(admin, bo):
    admin.create_team("vision", owners=[bo])
    bo.ok("POST", "invitations/", {"email": "elsewhere@example.org", "team": "vision"})
    admin.ok("POST", "invitations/", {"email": "BO@example.org"})
    set_open(admin, "bo", False)
    assert not Invitation.objects.exists()

    link = admin.ok("POST", "invitations/", {"email": "bo@example.org"})["url"]
    assert "is closed" in Client().post(link, {"username": "bo2", "password": "a long passphrase"}).text
    assert not User.objects.filter(username="bo2").exists()


def test_people_makes_a_second_admin_and_only_then_lets_the_first_step_down(admin, bo):
    client = admin.browser()
    step_down = {"save": "", "email": "root@example.org", "is_active": "on"}
    assert "the only admin" in client.post(f"/people/{admin.user.pk}/", step_down).text
    assert admin.refused("PATCH", "users/root/", {"is_admin": False}) == (400, "invalid")

    client.post(f"/people/{bo.user.pk}/", {"save": "", "is_active": "on", "is_superuser": "on"})
    assert bo.browser().get("/admin/").status_code == 200
    assert client.post(f"/people/{admin.user.pk}/", step_down).url == "/"
    assert not admin.ok("GET", "me/")["is_admin"]


@pytest.mark.parametrize("unticked", ["is_active", "is_superuser", "is_staff"])
def test_djangos_admin_keeps_the_last_admin(admin, unticked):
    form = {"username": "root", "is_active": "on", "is_superuser": "on", "is_staff": "on"}
    del form[unticked]
    assert "the only admin" in admin.browser().post(f"/admin/reservations/user/{admin.user.pk}/change/", form).text


def test_djangos_admin_deletes_no_admin(admin):
    client = admin.browser()
    client.post(f"/admin/reservations/user/{admin.user.pk}/delete/", {"post": "yes"})
    client.post(
        "/admin/reservations/user/", {"action": "delete_selected", "_selected_action": admin.user.pk, "post": "yes"}
    )
    assert User.objects.filter(username="root").exists()


def test_djangos_admin_closes_an_account_only_if_it_owns_no_host(lab, owner, admin, bo, committed):
    client = admin.browser()
    assert "They own lab" in client.post(f"/admin/reservations/user/{owner.user.pk}/change/", {"username": "olga"}).text

    task = bo.book()
    with committed():
        client.post(f"/admin/reservations/user/{bo.user.pk}/change/", {"username": "bo"})
    assert lab.assignment(task) is None


def test_bookings_leave_the_host_of_an_owner_whose_closing_did_not_move_them(world, lab, bo):
    task = bo.book(not_before=later(600))
    User.objects.filter(username="olga").update(is_active=False)
    world.wait(10)
    assert task.status == ("pending", "not_allowed")


def test_nobody_takes_another_persons_address_as_their_name(admin, bo):
    link = admin.ok("POST", "invitations/", {"email": "zoe@example.org"})["url"]
    page = Client().post(link, {"username": "BO@example.org", "password": "a long passphrase"})
    assert "already a user" in page.text


def test_an_address_that_another_account_has_is_refused(admin, bo):
    zoe = Person("zoe")
    form = {"save": "", "username": "zoe", "email": "BO@example.org", "is_active": "on"}
    for path in (f"/people/{zoe.user.pk}/", f"/admin/reservations/user/{zoe.user.pk}/change/"):
        assert "The account of bo has that address" in admin.browser().post(path, form).text
