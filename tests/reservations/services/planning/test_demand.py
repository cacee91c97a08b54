"""Forecasting demand, and showing the forecast."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gputide.core.units import DAY, HOUR
from reservations.models import HourOfDemand
from reservations.services.planning import demand
from tests.support.models import model


@pytest.fixture
def busy_lab(world, bo):
    """A host with four GPUs, three of which have been in use from noon to two on each of the last eight days."""
    lab = world.machine(models=["T4"] * 4, lend=False)
    lab.lend(end=30 * DAY)
    for _ in range(8):
        lab.beat()
        task = bo.book(gpus=3, time_seconds=3 * HOUR)
        lab.start(task)
        world.jump(2 * HOUR)
        lab.finish(task)
        world.jump(DAY - 2 * HOUR)
    lab.beat()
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
    assert f"<dt>False-safe</dt><dd><b>{page.context['score'].false_safe:.1%}</b>" in page.text
    assert f"<dt>Wasted</dt><dd><b>{page.context['score'].wasted_capacity:.1%}</b>" in page.text

    start, end, gpus = bo.browser().get("/").context["quiet"][0]
    assert start - timezone.now() == timedelta(hours=2)
    assert end - start == timedelta(hours=22)
    assert gpus == 4


def test_a_fleet_that_shrinks_does_not_turn_past_hours_into_violations(busy_lab):
    demand.update(timezone.now())
    hours = HourOfDemand.objects.order_by("at")
    assert demand.score(hours, [1, 1, 1]).violations == demand.score(hours, [4, 1e3, 1e9]).violations


def test_a_past_hours_envelope_is_never_changed(world, busy_lab):
    demand.update(timezone.now())
    HourOfDemand.objects.filter(demand__isnull=True).update(envelope=[7, 7, 7])
    world.jump(HOUR)
    demand.update(timezone.now())

    previous_hour = HourOfDemand.objects.order_by("-at")[1]
    assert previous_hour.demand == [0, 0, 0]
    assert previous_hour.envelope == [7, 7, 7]


def test_the_learned_forecaster_moves_the_middle_of_the_envelope(busy_lab, settings, tmp_path):
    def forecast_gpus():
        HourOfDemand.objects.all().delete()
        demand.update(timezone.now())
        gpus, _, _ = HourOfDemand.objects.latest("at").envelope
        return gpus

    settings.LEARNED_MODEL = tmp_path / "learned.json"
    model(rise=2).write(settings.LEARNED_MODEL)
    assert forecast_gpus() < 6

    settings.FORECASTER = "learned"
    assert forecast_gpus() >= 6
