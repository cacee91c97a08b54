"""API tokens, and signing in from a terminal."""

import pytest
from django.test import Client

from reservations.models import ApiToken, Receipt
from tests.reservations.cast import later


def client_with_token(token):
    return Client(headers={"Authorization": f"Bearer {token}"})


def test_a_token_expires_is_stored_nowhere_and_cannot_make_one_that_outlasts_it(world, bo):
    fields = {"name": "ci", "expires_at": later(3600)}
    token = bo.call("POST", "tokens/", fields, headers={"Idempotency-Key": "k"}).json()["token"]
    assert token not in str(list(ApiToken.objects.values()))
    assert token not in str(list(Receipt.objects.values()))
    assert token not in str(bo.ok("GET", "tokens/"))

    response = client_with_token(token).post("/api/v1/tokens/", {"name": "derived"}, content_type="application/json")
    derived_token = response.json()["token"]
    world.jump(3600)
    assert client_with_token(token).get("/api/v1/me/").json()["code"] == "token_expired"
    assert client_with_token(derived_token).get("/api/v1/me/").json()["code"] == "token_expired"


@pytest.mark.parametrize(
    ("answer", "wait", "lets_in"), [({"allow": ""}, 0, True), ({}, 0, False), ({"allow": ""}, 601, False)]
)
def test_a_terminal_gets_a_token_once_if_a_browser_allows_it_in_time(world, bo, client, answer, wait, lets_in):
    login = client.post("/api/v1/logins/", {"name": "laptop"}, content_type="application/json").json()

    def collect():
        return client.post(
            "/api/v1/logins/collect/", {"secret": login["secret"]}, content_type="application/json"
        ).json()

    assert collect() == {"token": None}
    assert login["code"] in bo.browser().get(login["url"]).text

    world.jump(wait)
    bo.browser().post(login["url"], answer)
    if lets_in:
        token = collect()["token"]
        assert client_with_token(token).get("/api/v1/me/").json()["username"] == "bo"
    assert collect()["code"] == "login_over"
