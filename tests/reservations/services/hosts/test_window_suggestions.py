"""Suggesting windows from the hours in which GPUs have been idle."""

from datetime import timedelta

from django.utils import timezone

from gputide.core.units import HOUR
from reservations.models import Gpu, MeanSample
from reservations.services.hosts import window_suggestions
from tests.reservations.cast import seconds_until


def test_an_owner_lends_what_was_idle_with_one_click(world, owner):
    lab = world.machine(models=["T4"] * 2, lend=False)
    now = timezone.now()
    # For three weeks, the owner has used both GPUs at 14:00 and GPU 0 at 02:00 as well.
    samples = []
    for gpu in Gpu.objects.all():
        for hours_ago in range(1, 21 * 24):
            at = now - timedelta(hours=hours_ago)
            is_in_use = at.hour == 14 or (gpu.index == 0 and at.hour == 2)
            samples.append(MeanSample(gpu=gpu, at=at, seconds=HOUR, owner_use=is_in_use))
    MeanSample.objects.bulk_create(samples)
    window_suggestions.measure_some(now)
    browser = owner.browser()
    assert "GPU 1 was idle on 100.0% of the last 15 weeknights" in browser.get("/dashboard/").text

    path = f"/{lab.path}lending/suggested/"
    refusal = browser.post(path, {"pattern": "weeknights", "gpu": "GPU-lab-0"}, follow=True)
    assert "no longer stands" in refusal.text

    browser.post(path, {"pattern": "weeknights", "gpu": "GPU-lab-1"})
    assert seconds_until(world.borrower.quote()["planned_start"]) == 7 * HOUR
    assert owner.listed("windows/", "gpu_uuids") == [["GPU-lab-1"]]
    assert browser.get("/dashboard/").context["suggestions"] == []
