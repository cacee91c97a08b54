from datetime import timedelta

from django.utils import timezone

from reservations.models import Gpu, MeanSample
from reservations.services.hosts import window_suggestions
from tests.reservations.cast import seconds_until

HOUR, DAY = 3600, 86400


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
