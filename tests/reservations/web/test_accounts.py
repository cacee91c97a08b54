"""The pages for setting up a site, signing in and managing an account."""

import re

import pytest
from django.test import Client

from reservations.models import User
from reservations.services.people import accounts
from reservations.services.people.accounts import password_path
from reservations.web.accounts import setup_path


def test_the_setup_link_makes_one_admin_and_then_stops_working(db, client):
    assert client.get("/setup/guess/").status_code == 404
    assert "too common" in client.post(setup_path(), {"username": "ada", "password": "password"}).text
    link = setup_path()
    assert client.post(link, {"username": "ada", "password": "a long passphrase"}).url == "/hosts/add/"
    assert User.objects.get().is_superuser
    assert Client().get(setup_path()).status_code == 404

    User.objects.update(is_superuser=False)
    assert Client().get(link).status_code == 404
    assert Client().get(setup_path()).status_code == 200


def test_a_password_link_works_once(bo, client):
    link = password_path(bo.user)
    form_url = client.get(link).url
    client.post(form_url, {"new_password1": "a long passphrase", "new_password2": "a long passphrase"})
    assert client.get("/").status_code == 200
    assert "has been used" in Client().get(link).text


def test_a_mangled_password_link_says_that_it_does_not_work(db, client):
    assert "Ask for a new one" in client.get("/accounts/password/OTk5/abc-def/").text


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
    page = client.post("/tokens/", {"name": "laptop"}, follow=True)
    token = re.search(r"gt_\w+", page.text)[0]
    api = Client(headers={"Authorization": f"Bearer {token}"})
    assert api.get("/api/v1/me/").json()["username"] == "bo"
    assert token not in client.get("/tokens/").text

    client.post(f"/tokens/{bo.user.tokens.get(name='laptop').pk}/revoke/", {"confirmed": ""})
    assert api.get("/api/v1/me/").status_code == 401


def test_a_person_chooses_their_mail_and_gets_a_calendar_link(bo, client):
    browser = bo.browser()
    browser.post("/account/", {"save": "", "email": "bo@example.org", "kinds": ["failed"]})
    muted = bo.ok("GET", "me/")["muted_notices"]
    assert "finished" in muted
    assert "failed" not in muted
    assert 'value="no address"' in browser.post("/account/", {"save": "", "email": "no address"}).text

    feed_url = browser.post("/account/", {"feed": "tasks"}, follow=True).context["feed_url"]
    assert "BEGIN:VCALENDAR" in client.get(feed_url).text


def test_changing_a_password_needs_the_old_one(bo):
    browser = bo.browser()
    new = {"new_password1": "a long passphrase", "new_password2": "a long passphrase"}
    assert "incorrectly" in browser.post("/account/password/", new | {"old_password": "guess"}).text
    assert "is changed" in browser.post("/account/password/", new | {"old_password": "correct horse"}, follow=True).text
    assert User.objects.get(username="bo").check_password("a long passphrase")


@pytest.mark.parametrize("typed", ["Zoë", "ZOË", "zoë ", "ZOE@example.org"])
def test_a_person_signs_in_by_their_address_or_their_name_in_any_case(db, client, typed):
    accounts.add_user("Zoë", password="correct horse", email="zoe@example.org")
    assert client.post("/accounts/login/", {"login": typed, "password": "correct horse"}).url == "/"


def test_an_address_that_two_accounts_have_asks_for_the_name(bo, client):
    accounts.add_user("bo2", email="BO@example.org")
    page = client.post("/accounts/login/", {"login": "bo@example.org", "password": "correct horse"})
    assert "Sign in with your username" in page.text
    assert client.post("/accounts/login/", {"login": "bo", "password": "correct horse"}).url == "/"


@pytest.mark.parametrize("is_reset", [True, False])
@pytest.mark.parametrize(
    ("choice", "status", "news"), [({}, 200, "still work"), ({"revoke_tokens": "on"}, 401, "revoked")]
)
def test_a_new_password_offers_to_revoke_the_tokens(bo, is_reset, choice, status, news):
    client = Client() if is_reset else bo.browser()
    path = client.get(password_path(bo.user)).url if is_reset else "/account/password/"
    assert "Also revoke my 1 API token" in client.get(path).text

    form = {"old_password": "correct horse", "new_password1": "a long phrase", "new_password2": "a long phrase"}
    assert news in client.post(path, form | choice, follow=True).text
    assert bo.call("GET", "me/").status_code == status
