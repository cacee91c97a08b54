from datetime import timedelta

import numpy as np
import pytest
from django.utils import timezone

from reservations.models import Gpu, HourOfDemand, MeanSample
from reservations.services.hosts import window_suggestions
from reservations.services.planning import demand
from tests.reservations.cast import later, seconds_until
from tests.support.models import model

HOUR, DAY = 3600, 86400


def work_each_noon(world, lab, days):
    for _ in range(days):
        lab.beat()
        lab.start(task := world.borrower.book(gpus=3, time_seconds=3 * HOUR))
        world.jump(2 * HOUR)
        lab.finish(task)
        world.jump(DAY - 2 * HOUR)
    lab.beat()


@pytest.fixture
def busy_lab(world):
    lab = world.machine(models=["T4"] * 4, lend=False)
    lab.lend(end=30 * DAY)
    work_each_noon(world, lab, 8)
    return lab


def test_a_new_site_has_no_envelope_to_trust(lab, admin):
    assert "no forecast yet" in admin.browser().get("/demand/").text
    demand.update(timezone.now())
    assert "needs 72 hours of history" in admin.browser().get("/demand/").text


def test_operators_see_demand_against_the_envelope_and_borrowers_when_it_is_quiet(busy_lab, admin, bo):
    demand.update(timezone.now())
    page = admin.browser().get("/demand/")
    assert page.context["over_time"]["gpus"][0][-24:] == [3, 3] + [0] * 22
    assert f"in {page.context['score'].violations:.1%} of the last 120 hours" in page.text
    start, end, gpus = bo.browser().get("/").context["quiet"][0]
    assert (start - timezone.now(), end - start, gpus) == (timedelta(hours=2), timedelta(hours=22), 4)


def test_a_fleet_that_shrinks_does_not_turn_past_hours_into_violations(busy_lab):
    demand.update(timezone.now())
    hours = HourOfDemand.objects.order_by("at")
    assert demand.score(hours, [1, 1, 1]).violations == demand.score(hours, [4, 1e3, 1e9]).violations


def test_an_envelope_stays_as_it_was_given(world, busy_lab):
    demand.update(timezone.now())
    HourOfDemand.objects.filter(demand__isnull=True).update(envelope=[7, 7, 7])
    world.jump(HOUR)
    demand.update(timezone.now())
    assert list(HourOfDemand.objects.values_list("demand", "envelope").order_by("-at"))[1] == ([0, 0, 0], [7, 7, 7])


def test_an_owner_lends_what_was_idle_with_one_click(world, owner):
    lab, now = world.machine(models=["T4"] * 2, lend=False), timezone.now()
    hours = [now - timedelta(hours=back) for back in range(1, 21 * 24)]
    MeanSample.objects.bulk_create(
        MeanSample(gpu=gpu, at=at, seconds=HOUR, owner_use=at.hour == 14 or (gpu.index == 0 and at.hour == 2))
        for gpu in Gpu.objects.all()
        for at in hours
    )
    window_suggestions.measure_some(now)
    browser, path = owner.browser(), f"/{lab.path}lending/suggested/"
    assert "GPU 1 was idle on 100.0% of the last 15 weeknights" in browser.get("/dashboard/").text
    assert "no longer stands" in browser.post(path, {"pattern": "weeknights", "gpu": "GPU-lab-0"}, follow=True).text
    browser.post(path, {"pattern": "weeknights", "gpu": "GPU-lab-1"})
    assert seconds_until(world.borrower.quote()["planned_start"]) == 7 * HOUR
    assert owner.listed("windows/", "gpu_uuids") == [["GPU-lab-1"]]
    assert browser.get("/dashboard/").context["suggestions"] == []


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


def test_the_learned_forecaster_moves_the_middle_of_the_envelope(busy_lab, settings, tmp_path):
    def envelopes():
        HourOfDemand.objects.all().delete()
        demand.update(timezone.now())
        return np.array(HourOfDemand.objects.order_by("at").values_list("envelope", flat=True))[:, 0]

    settings.LEARNED_MODEL = tmp_path / "learned.json"
    model(rise=2).write(settings.LEARNED_MODEL)
    usual, settings.FORECASTER = envelopes(), "learned"
    assert (envelopes()[-1] >= 6, usual[-1] < 6) == (True, True)


@pytest.mark.parametrize("content", [None, b"", b"[1]", b'{"format": 2}', b"\xff" * 10])
def test_a_model_that_cannot_be_read_stops_nothing(lab, bo, admin, settings, tmp_path, content):
    settings.POLICY, settings.LEARNED_MODEL = "learned", tmp_path / "learned.json"
    if content is not None:
        settings.LEARNED_MODEL.write_bytes(content)
    assert bo.book()["state"] == "scheduled"
    assert "The defaults are in use." in admin.browser().get("/demand/").text
