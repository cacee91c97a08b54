from django.test import Client

from reservations.services.notices import outbox
from tests.reservations.cast import plan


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


def test_closing_an_account_ends_its_tasks_and_its_tokens_for_good(lab, admin, bo):
    bo.book(array={"indices": "1-3"})
    for is_active in (False, True):
        admin.ok("PATCH", "users/bo/", {"is_active": is_active})
    plan()
    assert (lab.beat().assignments, bo.refused("GET", "me/")) == ([], (401, "bad_token"))
