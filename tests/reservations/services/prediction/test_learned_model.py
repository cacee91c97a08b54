"""When the learned scheduling policy is used."""

import pytest

from gputide.core.units import HOUR
from tests.reservations.cast import later
from tests.support.models import model


@pytest.mark.parametrize(
    ("policy", "wins", "is_used"),
    [("auto", False, False), ("auto", True, True), ("learned", False, True), ("default", True, False)],
)
def test_the_learned_policy_is_the_default_only_where_it_has_won(world, bo, settings, tmp_path, policy, wins, is_used):
    settings.POLICY = policy
    settings.LEARNED_MODEL = tmp_path / "learned.json"
    model(prefers="delay", policy_wins=wins).write(settings.LEARNED_MODEL)
    soon = world.machine("soon")
    late = world.machine("late", lend=False)
    late.lend(start=HOUR)
    quote = bo.quote()
    task = bo.book()
    expected_host = late if is_used else soon
    assert quote["host"] == expected_host.id
    assert task["host"] == expected_host.id
    assert task["planned_start"] <= task["promised_start"]
    assert bo.book(deadline=later(HOUR))["host"] == soon.id


@pytest.mark.parametrize("content", [None, b"", b"[1]", b'{"format": 2}', b"\xff" * 10])
def test_a_model_that_cannot_be_read_stops_nothing(lab, bo, admin, settings, tmp_path, content):
    settings.POLICY = "learned"
    settings.LEARNED_MODEL = tmp_path / "learned.json"
    if content is not None:
        settings.LEARNED_MODEL.write_bytes(content)
    assert bo.book()["state"] == "scheduled"
    assert "The defaults are in use." in admin.browser().get("/demand/").text
