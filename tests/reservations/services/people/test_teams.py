import re

import pytest
from django.test import Client

from reservations.models import ApiToken, Delivery, Receipt, User
from reservations.services.notices import outbox
from tests.reservations.cast import Person, body, later, plan

NEW = {"username": "ada", "password": "a long passphrase"}


def bearer(token):
    return Client(headers={"Authorization": f"Bearer {token}"})


def test_an_invitation_is_mailed_makes_one_account_and_grants_what_it_offers(admin, mailbox, client):
    admin.team("vision")
    url = admin.ok("POST", "invitations/", {"email": "ada@example.org", "team": "vision", "may_lend": True})["url"]
    assert url not in Delivery.objects.get().sealed_body
    outbox.send_due()
    assert mailbox.link("ada@example.org", "invites you") == url
    assert "already a user" in client.post(url, NEW | {"username": "ROOT"}).text
    assert client.post(url, NEW).url == "/"
    ada = User.objects.get(username="ada")
    assert (ada.email, ada.may_lend, ada.is_superuser, ada.teams.get().name) == (
        "ada@example.org",
        True,
        False,
        "vision",
    )
    assert (Client().post(url, NEW | {"username": "eve"}).status_code, admin.listed("invitations/", "id")) == (404, [])


def test_an_invitation_expires_can_be_withdrawn_and_is_only_as_good_as_its_inviter(world, admin, bo, client):
    admin.team("vision", owners=[bo])
    old, withdrawn = (bo.ok("POST", "invitations/", {"email": "a@example.org", "team": "vision"}) for _ in range(2))
    bo.ok("DELETE", f"invitations/{withdrawn['id']}/")
    assert client.get(withdrawn["url"]).status_code == 404
    admin.ok("PUT", "teams/vision/members/bo/", {"is_owner": False})
    assert ("Only an owner" in client.post(old["url"], NEW).text, User.objects.filter(username="ada").count()) == (
        True,
        0,
    )
    world.jump(8 * 86400)
    assert client.get(old["url"]).status_code == 404


def test_someone_with_an_account_accepts_with_that(admin, bo):
    admin.team("vision")
    bo.browser().post(admin.ok("POST", "invitations/", {"email": "x@example.org", "team": "vision"})["url"])
    assert (bo.ok("GET", "me/")["teams"], bo.ok("GET", "me/")["email"]) == (["vision"], "bo@example.org")


@pytest.mark.parametrize("more", [{}, {"team": "vision", "may_lend": True}, {"team": "other"}])
def test_a_teams_owner_invites_only_to_that_team(admin, bo, more):
    admin.team("vision", owners=[bo])
    admin.team("other", bo)
    assert bo.refused("POST", "invitations/", {"email": "a@example.org"} | more)[0] == 403


def test_a_forgotten_password_is_set_through_a_mailed_link_that_tells_strangers_nothing(bo, mailbox, client):
    def ask(email):
        return client.post("/accounts/password/", {"email": email}, headers={"Host": "elsewhere.example"}).text

    assert ask("stranger@example.org") == ask("BO@example.org")
    for _ in range(5):
        ask("bo@example.org")
    outbox.send_due()
    link = mailbox.link("bo@example.org", "password")
    assert (len(mailbox.messages), link.startswith("http://testserver/")) == (3, True)
    client.post(client.get(link).url, {"new_password1": "a long passphrase", "new_password2": "a long passphrase"})
    assert Client().post("/accounts/login/", {"login": "bo", "password": "a long passphrase"}).url == "/"


def test_a_new_address_counts_once_its_reader_has_confirmed_it(bo, outsider, mailbox):
    assert bo.ok("PATCH", "me/", {"email": "new@example.org"})["email"] == "bo@example.org"
    outbox.send_due()
    link = mailbox.link("new@example.org", "Confirm")
    assert (outsider.browser().post(link).status_code, bo.browser().post(link).status_code) == (404, 302)
    assert (bo.ok("GET", "me/")["email"], bo.browser().get(link).status_code) == ("new@example.org", 404)


def test_a_token_expires_is_stored_nowhere_and_cannot_make_one_that_outlasts_it(world, bo):
    wish = {"name": "ci", "expires_at": later(3600)}
    token = bo.call("POST", "tokens/", wish, headers={"Idempotency-Key": "k"}).json()["token"]
    assert token not in str([*ApiToken.objects.values(), *Receipt.objects.values()]) + str(bo.ok("GET", "tokens/"))
    heir = bearer(token).post("/api/v1/tokens/", {"name": "heir"}, content_type="application/json").json()["token"]
    world.jump(3600)
    assert [bearer(each).get("/api/v1/me/").json()["code"] for each in (token, heir)] == ["token_expired"] * 2


@pytest.mark.parametrize(
    ("answer", "wait", "lets_in"), [({"allow": ""}, 0, True), ({}, 0, False), ({"allow": ""}, 601, False)]
)
def test_a_terminal_gets_a_token_once_if_a_browser_allows_it_in_time(world, bo, client, answer, wait, lets_in):
    asked = client.post("/api/v1/logins/", {"name": "laptop"}, content_type="application/json").json()

    def collect():
        return client.post(
            "/api/v1/logins/collect/", {"secret": asked["secret"]}, content_type="application/json"
        ).json()

    assert (collect(), asked["code"] in bo.browser().get(asked["url"]).text) == ({"token": None}, True)
    world.jump(wait)
    bo.browser().post(asked["url"], answer)
    if lets_in:
        assert bearer(collect()["token"]).get("/api/v1/me/").json()["username"] == "bo"
    assert collect()["code"] == "login_over"


def test_a_teams_owners_all_manage_its_host_and_its_members_do_not(lab, admin, owner, bo, outsider):
    admin.team("vision", bo, owners=[outsider])
    assert owner.refused("PATCH", lab.path, {"team": "vision"}) == (403, "not_team_owner")
    admin.ok("PUT", "teams/vision/members/olga/", {"is_owner": True})
    owner.ok("PATCH", lab.path, {"team": "vision"})
    outsider.ok("POST", f"{lab.path}reclaim/", {"mode": "drain"})
    assert (len(outsider.listed("windows/", "id")), bo.refused("DELETE", f"{lab.path}reclaim/")) == (
        1,
        (403, "not_owner"),
    )
    admin.ok("DELETE", "teams/vision/members/otto/")
    assert outsider.refused("DELETE", f"{lab.path}reclaim/") == (403, "not_owner")


def test_only_the_teams_that_a_host_is_lent_to_see_it_and_are_placed_on_it(world, lab, admin, owner, bo, outsider):
    admin.team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    assert (bo.listed("hosts/", "lent_to"), outsider.listed("hosts/", "id")) == ([["vision"]], [])
    assert outsider.refused("POST", "tasks/", body()) == (422, "not_allowed")
    assert outsider.refused("POST", "tasks/", body(host=lab.id)) == (400, "invalid")
    public = world.machine("public")
    assert [outsider.book()["host"] for _ in range(3)] == [public.id] * 3
    assert (bo.book()["host"], bo.book()["team"], owner.book(host=lab.id)["state"]) == (lab.id, "vision", "scheduled")


@pytest.mark.parametrize("change", ["leaves the team", "team is dropped"])
def test_losing_the_right_to_a_host_moves_bookings_but_not_running_tasks(world, lab, admin, owner, bo, change):
    admin.team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    running, waiting = bo.book(), bo.book()
    lab.start(running)
    if change == "leaves the team":
        admin.ok("DELETE", "teams/vision/members/bo/")
    else:
        owner.ok("PATCH", lab.path, {"lent_to": []})
    plan()
    assert (running["state"], waiting.status) == ("running", ("pending", "not_allowed"))


def test_deleting_the_only_team_that_a_host_is_lent_to_does_not_open_it(lab, admin, owner, bo):
    admin.team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    admin.ok("DELETE", "teams/vision/")
    assert (lab.get()["lent_to"], bo.listed("hosts/", "id")) == ([], [])


def test_a_task_is_charged_only_to_a_team_of_its_users(lab, admin, bo, outsider):
    admin.team("first", bo)
    admin.team("second", bo)
    assert (bo.book()["team"], bo.book(team="second")["team"]) == ("first", "second")
    assert outsider.refused("POST", "tasks/", body(team="first")) == (400, "invalid")
    assert admin.refused("DELETE", "teams/first/") == (409, "team_in_use")
    assert outsider.listed("teams/", "members") == [None, None]


def test_the_audit_trail_says_who_did_what_and_outlasts_their_account(lab, admin, owner, bo):
    temp = Person("temp", admin=True)
    temp.ok("POST", f"{lab.path}reclaim/", {"mode": "drain"})
    temp.ok("PATCH", "users/bo/", {"may_lend": True})
    admin.browser().post(f"/admin/reservations/user/{temp.user.pk}/delete/", {"post": "yes"})
    User.objects.filter(username="temp").delete()
    Client().post("/accounts/login/", {"login": "bo", "password": "correct horse"})
    assert admin.listed("audit/?actor=temp", "kind") == ["user_changed", "reclaimed", "token_made"]
    assert "temp" in owner.listed("audit/", "actor")
    assert bo.listed("audit/", "kind") == ["signed_in", "token_made"]


def test_edits_on_the_admin_pages_are_in_the_audit_trail(admin, bo):
    page, client = f"/admin/reservations/user/{bo.user.pk}/change/", admin.browser()
    joined = dict(re.findall(r'name="(date_joined_\d)" value="([^"]+)"', client.get(page).text))
    client.post(page, {"username": "bo", "is_active": "on", "is_superuser": "on", "muted_notices": "[]", **joined})
    assert "Superuser status" in admin.listed("audit/?kind=edited", "message")[0]


def test_a_host_that_is_lent_to_one_team_is_not_booked_at_anothers_cost(world, lab, admin, owner, bo):
    admin.team("first", bo)
    admin.team("second", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["second"]})
    assert (bo.book()["team"], bo.refused("POST", "tasks/", body(team="first"))) == ("second", (422, "not_allowed"))
    world.machine("public", models=["T4"])
    assert (bo.book()["team"], bo.book(gpu_model="4090")["team"]) == ("first", "second")


def test_closing_an_account_ends_its_tasks_and_its_tokens_for_good(lab, admin, bo):
    bo.book(array={"indices": "1-3"})
    for is_active in (False, True):
        admin.ok("PATCH", "users/bo/", {"is_active": is_active})
    plan()
    assert (lab.beat().assignments, bo.refused("GET", "me/")) == ([], (401, "bad_token"))


def test_adding_an_owner_again_does_not_demote_them(admin, bo):
    admin.team("vision", owners=[bo])
    assert admin.ok("PUT", "teams/vision/members/bo/", {})["members"] == [{"username": "bo", "is_owner": True}]


def test_an_invitation_makes_no_second_account_for_an_address_and_is_not_mailed_once_withdrawn(
    admin, bo, mailbox, client
):
    invitation = admin.ok("POST", "invitations/", {"email": "BO@example.org"})
    assert "Sign in with that" in client.post(invitation["url"], NEW).text
    admin.ok("DELETE", f"invitations/{invitation['id']}/")
    outbox.send_due()
    assert mailbox.messages == []
