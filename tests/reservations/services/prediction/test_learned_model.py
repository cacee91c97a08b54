import pytest

from tests.reservations.cast import later
from tests.support.models import model

HOUR, DAY = 3600, 86400


@pytest.mark.parametrize(
    ("policy", "wins", "is_used"),
    [("auto", False, False), ("auto", True, True), ("learned", False, True), ("default", True, False)],
)
def test_the_learned_policy_is_the_default_only_where_it_has_won(world, bo, settings, tmp_path, policy, wins, is_used):
    settings.POLICY, settings.LEARNED_MODEL = policy, tmp_path / "learned.json"
    model(prefers="delay", policy_wins=wins).write(settings.LEARNED_MODEL)
    soon, late = world.machine("soon"), world.machine("late", lend=False)
    late.lend(start=HOUR)
    quote, task = bo.quote(), bo.book()
    assert quote["host"] == task["host"] == (late if is_used else soon).id
    assert task["planned_start"] <= task["promised_start"]
    assert bo.book(deadline=later(HOUR))["host"] == soon.id


@pytest.mark.parametrize("content", [None, b"", b"[1]", b'{"format": 2}', b"\xff" * 10])
def test_a_model_that_cannot_be_read_stops_nothing(lab, bo, admin, settings, tmp_path, content):
    settings.POLICY, settings.LEARNED_MODEL = "learned", tmp_path / "learned.json"
    if content is not None:
        settings.LEARNED_MODEL.write_bytes(content)
    assert bo.book()["state"] == "scheduled"
    assert "The defaults are in use." in admin.browser().get("/demand/").text
