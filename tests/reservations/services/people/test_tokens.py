import pytest
from django.test import Client

from reservations.models import ApiToken, Receipt
from tests.reservations.cast import later


def bearer(token):
    return Client(headers={"Authorization": f"Bearer {token}"})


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
