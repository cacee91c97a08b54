from reservations.models import HourlySample, Sample
from reservations.services import tidy

HOUR, DAY = 3600, 86400


def report(world, lab, seconds, load):
    world.jump(seconds)
    lab.gpus[0]["utilisation_percent"] = load
    lab.beat()


def chart(lab, span):
    return lab.owner.browser().get(f"/hosts/{lab.id}/telemetry/?span={span}").json()


def test_whole_hours_become_means_that_outlast_their_samples(world, lab):
    for seconds, load in ((600, 10), (600, 30), (3 * HOUR, 90), (HOUR, 50)):
        report(world, lab, seconds, load)
    for _ in range(2):
        tidy.tidy()
    day = chart(lab, "day")
    assert (day["utilisation_percent"], day["power_watts"]) == ([[20, None, 90]], [[None] * 3])
    world.jump(20 * DAY)
    tidy.tidy()
    assert (Sample.objects.count(), chart(lab, "week")["times"]) == (0, [])
    assert chart(lab, "month")["utilisation_percent"] == [[20, None, 90, 50]]
    world.jump(400 * DAY)
    tidy.tidy()
    assert not HourlySample.objects.exists()


def test_a_silence_is_a_gap_and_not_a_line(world, lab):
    for seconds, load in ((10, 1), (10, 2), (600, 3)):
        report(world, lab, seconds, load)
    assert chart(lab, "hour")["utilisation_percent"] == [[None, 1, 2, None, 3]]
