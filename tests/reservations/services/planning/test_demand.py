from datetime import timedelta

import numpy as np
import pytest
from django.utils import timezone

from reservations.models import HourOfDemand
from reservations.services.planning import demand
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


def test_the_learned_forecaster_moves_the_middle_of_the_envelope(busy_lab, settings, tmp_path):
    def envelopes():
        HourOfDemand.objects.all().delete()
        demand.update(timezone.now())
        return np.array(HourOfDemand.objects.order_by("at").values_list("envelope", flat=True))[:, 0]

    settings.LEARNED_MODEL = tmp_path / "learned.json"
    model(rise=2).write(settings.LEARNED_MODEL)
    usual, settings.FORECASTER = envelopes(), "learned"
    assert (envelopes()[-1] >= 6, usual[-1] < 6) == (True, True)
