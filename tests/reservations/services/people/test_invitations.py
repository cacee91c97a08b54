"""Inviting people to the site and to teams."""

import pytest
from django.test import Client

from reservations.models import Delivery, User
from reservations.services.notices import outbox

NEW_ACCOUNT = {"username": "ada", "password": "a long passphrase"}


def test_an_invitation_is_mailed_makes_one_account_and_grants_what_it_offers(admin, mailbox, client):
    admin.create_team("vision")
    url = admin.ok("POST", "invitations/", {"email": "ada@example.org", "team": "vision", "may_lend": True})["url"]
    assert url not in Delivery.objects.get().sealed_body

    outbox.send_due()
    assert mailbox.link("ada@example.org", "invites you") == url
    assert "already a user" in client.post(url, NEW_ACCOUNT | {"username": "ROOT"}).text
    assert client.post(url, NEW_ACCOUNT).url == "/"

    ada = User.objects.get(username="ada")
    assert ada.email == "ada@example.org"
    assert ada.may_lend is True
    assert ada.is_superuser is False
    assert ada.teams.get().name == "vision"
    assert Client().post(url, NEW_ACCOUNT | {"username": "eve"}).status_code == 404
    assert admin.listed("invitations/", "id") == []


def test_an_invitation_expires_can_be_withdrawn_and_is_only_as_good_as_its_inviter(world, admin, bo, client):
    admin.create_team("vision", owners=[bo])
    fields = {"email": "a@example.org", "team": "vision"}
    old = bo.ok("POST", "invitations/", fields)
    withdrawn = bo.ok("POST", "invitations/", fields)
    bo.ok("DELETE", f"invitations/{withdrawn['id']}/")
    assert client.get(withdrawn["url"]).status_code == 404

    admin.ok("PUT", "teams/vision/members/bo/", {"is_owner": False})
    assert "Only an owner" in client.post(old["url"], NEW_ACCOUNT).text
    assert User.objects.filter(username="ada").count() == 0

    world.jump(8 * 86400)
    assert client.get(old["url"]).status_code == 404


def test_someone_with_an_account_accepts_with_that(admin, bo):
    admin.create_team("vision")
    invitation = admin.ok("POST", "invitations/", {"email": "x@example.org", "team": "vision"})
    bo.browser().post(invitation["url"])
    assert bo.ok("GET", "me/")["teams"] == ["vision"]
    assert bo.ok("GET", "me/")["email"] == "bo@example.org"


@pytest.mark.parametrize("fields", [{}, {"team": "vision", "may_lend": True}, {"team": "other"}])
def test_a_teams_owner_invites_only_to_that_team(admin, bo, fields):
    admin.create_team("vision", owners=[bo])
    admin.create_team("other", bo)
    status, _ = bo.refused("POST", "invitations/", {"email": "a@example.org"} | fields)
    assert status == 403


def test_an_invitation_makes_no_second_account_for_an_address_and_is_not_mailed_once_withdrawn(
    admin, bo, mailbox, client
):
    invitation = admin.ok("POST", "invitations/", {"email": "BO@example.org"})
    assert "Sign in with that" in client.post(invitation["url"], NEW_ACCOUNT).text

    admin.ok("DELETE", f"invitations/{invitation['id']}/")
    outbox.send_due()
    assert mailbox.messages == []
