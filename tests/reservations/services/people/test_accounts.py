"""Resetting a password, changing an address and closing an account."""

from django.test import Client

from reservations.services.notices import outbox
from tests.reservations.cast import plan


def test_a_forgotten_password_is_set_through_a_mailed_link_that_tells_strangers_nothing(bo, mailbox, client):
    def ask_for_link(email):
        return client.post("/accounts/password/", {"email": email}, headers={"Host": "elsewhere.example"}).text

    assert ask_for_link("stranger@example.org") == ask_for_link("BO@example.org")

    for _ in range(5):
        ask_for_link("bo@example.org")
    outbox.send_due()
    link = mailbox.link("bo@example.org", "password")
    assert len(mailbox.messages) == 3
    assert link.startswith("http://testserver/")

    form_url = client.get(link).url
    client.post(form_url, {"new_password1": "a long passphrase", "new_password2": "a long passphrase"})
    assert Client().post("/accounts/login/", {"login": "bo", "password": "a long passphrase"}).url == "/"


def test_a_new_address_counts_once_its_reader_has_confirmed_it(bo, outsider, mailbox):
    account = bo.ok("PATCH", "me/", {"email": "new@example.org"})
    assert account["email"] == "bo@example.org"

    outbox.send_due()
    link = mailbox.link("new@example.org", "Confirm")
    assert outsider.browser().post(link).status_code == 404
    assert bo.browser().post(link).status_code == 302
    assert bo.ok("GET", "me/")["email"] == "new@example.org"
    assert bo.browser().get(link).status_code == 404


def test_closing_an_account_ends_its_tasks_and_its_tokens_for_good(lab, admin, bo):
    bo.book(array={"indices": "1-3"})
    for is_active in (False, True):
        admin.ok("PATCH", "users/bo/", {"is_active": is_active})
    plan()
    assert lab.beat().assignments == []
    assert bo.refused("GET", "me/") == (401, "bad_token")
