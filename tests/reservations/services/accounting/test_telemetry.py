"""Storing GPU readings, and rolling them up into means."""

from django.utils import timezone

from gputide.core.units import DAY, HOUR
from reservations.models import MeanSample, Sample
from reservations.services.accounting import telemetry


def report_load(world, lab, seconds, load):
    """Let time pass, and then report the GPU's load in percent."""
    world.jump(seconds)
    lab.gpus[0]["utilisation_percent"] = load
    lab.beat()


def chart(lab, span):
    """Roll the samples up twice, which must do the same as once, and return the data of the host's chart."""
    for _ in range(2):
        telemetry.roll_up(timezone.now())
    return lab.owner.browser().get(f"/hosts/{lab.id}/telemetry/?span={span}").json()


def test_means_outlast_their_samples_and_longer_means_outlast_those(world, lab):
    for seconds, load in ((600, 10), (10, 30), (300, 80), (3 * HOUR, 90), (HOUR, 50)):
        report_load(world, lab, seconds, load)
    day = chart(lab, "day")
    assert day["utilisation_percent"] == [[None, None, 20, 80, None, 90]]
    assert day["power_watts"] == [[None] * 6]

    world.jump(20 * DAY)
    assert chart(lab, "week")["times"] == []
    assert chart(lab, "month")["utilisation_percent"] == [[40, None, 90, 50]]
    assert Sample.objects.count() == 0
    assert set(MeanSample.objects.values_list("seconds", flat=True)) == {HOUR}

    world.jump(400 * DAY)
    assert chart(lab, "month")["times"] == []
    assert MeanSample.objects.count() == 0


def test_a_silence_is_a_gap_and_not_a_line(world, lab):
    for seconds, load in ((10, 1), (10, 2), (600, 3)):
        report_load(world, lab, seconds, load)
    assert chart(lab, "hour")["utilisation_percent"] == [[None, 1, 2, None, 3]]
