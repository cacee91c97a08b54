"""How a new host gets the agent and joins the site."""

import email
import io
import zipfile
from importlib import metadata

from reservations.services.agents import agent_wheel


def test_a_join_token_works_once_but_the_same_agent_may_repeat_itself(owner, client):
    token = owner.ok("POST", "hosts/", {"name": "new"})["join_token"]

    def join(secret):
        message = {"join_token": token, "secret": secret * 32, "from_a_later_release": 1}
        return client.post("/agent/v1/join", message, content_type="application/json").status_code

    assert join("a") == 200
    assert join("a") == 200
    assert join("b") == 403
    assert owner.refused("POST", "hosts/", {"name": "new"}) == (409, "name_taken")


def test_a_new_host_gets_the_agent_without_the_server_and_with_every_requirement_of_the_project(client):
    with zipfile.ZipFile(io.BytesIO(client.get(f"/agent/v1/{agent_wheel.NAME}").content)) as wheel:
        names = wheel.namelist()
        (metadata_name,) = [name for name in names if name.endswith("METADATA")]
        headers = email.message_from_bytes(wheel.read(metadata_name))
    assert "gputide/agent/supervisor/main.py" in names
    assert not any(name.startswith("reservations/") for name in names)
    assert headers.get_all("Requires-Dist") == [*metadata.requires("gputide"), "gputide[host]"]


def test_a_join_token_can_be_checked_without_spending_it(owner, client):
    token = owner.ok("POST", "hosts/", {"name": "new"})["join_token"]
    headers = {"Authorization": f"Bearer {token}"}
    assert client.get("/agent/v1/join-token", headers=headers).status_code == 204

    joined = client.post("/agent/v1/join", {"join_token": token, "secret": "s" * 32}, content_type="application/json")
    assert joined.status_code == 200
    assert client.get("/agent/v1/join-token", headers=headers).status_code == 403
