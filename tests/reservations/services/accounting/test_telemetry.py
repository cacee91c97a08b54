from django.utils import timezone

from reservations.models import MeanSample, Sample
from reservations.services.accounting import telemetry

HOUR, DAY = 3600, 86400


def report(world, lab, seconds, load):
    world.jump(seconds)
    lab.gpus[0]["utilisation_percent"] = load
    lab.beat()


def chart(lab, span):
    for _ in range(2):
        telemetry.roll_up(timezone.now())
    return lab.owner.browser().get(f"/hosts/{lab.id}/telemetry/?span={span}").json()


def test_means_outlast_their_samples_and_longer_means_outlast_those(world, lab):
    for seconds, load in ((600, 10), (10, 30), (300, 80), (3 * HOUR, 90), (HOUR, 50)):
        report(world, lab, seconds, load)
    day = chart(lab, "day")
    assert (day["utilisation_percent"], day["power_watts"]) == ([[None, None, 20, 80, None, 90]], [[None] * 6])
    world.jump(20 * DAY)
    assert (chart(lab, "week")["times"], chart(lab, "month")["utilisation_percent"]) == ([], [[40, None, 90, 50]])
    assert (Sample.objects.count(), set(MeanSample.objects.values_list("seconds", flat=True))) == (0, {HOUR})
    world.jump(400 * DAY)
    assert (chart(lab, "month")["times"], MeanSample.objects.count()) == ([], 0)


def test_a_silence_is_a_gap_and_not_a_line(world, lab):
    for seconds, load in ((10, 1), (10, 2), (600, 3)):
        report(world, lab, seconds, load)
    assert chart(lab, "hour")["utilisation_percent"] == [[None, 1, 2, None, 3]]
