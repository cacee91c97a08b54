"""Quotas on GPUs and GPU time."""

from collections import Counter
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from gputide.core.units import DAY, HOUR
from reservations.services.planning import passes
from tests.reservations.cast import Person, World, later, plan, run_in_parallel, seconds_until, task_body


def quota_used(person, rule="weekly_gpu_seconds"):
    return person.listed("me/quotas/", rule)[0]


@pytest.mark.parametrize("is_exempt", [False, True])
def test_a_third_card_next_week_is_refused_and_one_that_is_idle_now_goes_by_the_policy(lab, bo, set_quota, is_exempt):
    set_quota(gpus=2, idle_gpus_exempt=is_exempt)
    next_week = {"start_at": later(7 * DAY), "time_seconds": HOUR}
    for _ in range(2):
        bo.book(**next_week)
        lab.start(bo.book())
    assert bo.refused("POST", "tasks/", task_body(**next_week)) == (409, "quota_gpus")

    detail = bo.refusal_detail("POST", "tasks/", task_body(**next_week))
    assert "2 GPUs at once" in detail
    assert "by Mon 8 Mar 2027 13:00 UTC" in detail
    assert bo.book().status == (("scheduled", "booked") if is_exempt else ("pending", "quota_gpus"))
    assert bo.book(start_at=later(7 * DAY + HOUR + 60))["state"] == "scheduled"


@pytest.mark.parametrize("days_before", [0, 85], ids=["beyond the horizon", "within it"])
def test_a_week_runs_from_monday_to_monday_across_a_months_end(world, lab, bo, set_quota, days_before):
    set_quota(weekly_gpu_seconds=10 * HOUR)
    world.jump(days_before * DAY)
    lab.beat()
    bo.book(start_at="2027-05-31T08:00Z", time_seconds=8 * HOUR)
    second = task_body(start_at="2027-06-02T08:00Z", time_seconds=4 * HOUR)
    assert bo.refused("POST", "tasks/", second) == (409, "quota_weekly")

    detail = bo.refusal_detail("POST", "tasks/", second)
    assert "10 GPU-hours a week" in detail
    assert "lifts Mon 7 Jun 2027 00:00 UTC" in detail
    assert bo.ok("POST", "quotes/", second)["reason"] == "quota_weekly"

    bo.book(start_at="2027-06-06T22:00Z", time_seconds=4 * HOUR)  # Two of its hours fall in the next week.


def test_the_week_begins_in_the_sites_zone(lab, bo, set_quota, settings):
    settings.SITE_ZONE = ZoneInfo("Pacific/Auckland")
    set_quota(weekly_gpu_seconds=HOUR)
    bo.book(time_seconds=HOUR)
    assert bo.quote(start_at="2027-03-07T10:50Z")["fits"] is False
    assert bo.quote(start_at="2027-03-07T11:00Z")["fits"] is True


@pytest.mark.parametrize("day", ["2027-03-03", "2027-06-02"], ids=["within the horizon", "beyond it"])
def test_parallel_requests_on_different_hosts_cannot_share_the_same_hours(transactional_db, clock, day):
    world = World(clock)
    admin = Person("root", admin=True)
    people = [Person(f"p{number}") for number in range(6)]
    admin.create_team("vision", *people)
    admin.ok("PATCH", "quotas/teams/vision/", {"weekly_gpu_seconds": 10 * HOUR})
    hosts = [world.machine(f"lab{number}", lend=False) for number in range(6)]
    for host in hosts:
        host.lend(end=200 * DAY)
    requests = []
    for person, host in zip(people, hosts, strict=True):
        fields = task_body(start_at=f"{day}T08:00Z", time_seconds=4 * HOUR, host=host.id)
        requests.append(partial(person.call, "POST", "tasks/", fields))
    replies = run_in_parallel(requests)
    assert Counter(reply.status_code for reply in replies) == {201: 2, 409: 4}


def test_parallel_planners_keep_to_a_quota(transactional_db, clock):
    world = World(clock)
    admin = Person("root", admin=True)
    admin.ok("PATCH", "quotas/everyone/", {"gpus": 2})
    hosts = [world.machine(f"lab{number}") for number in range(5)]
    for host in hosts:
        world.borrower.submit(host=host.id)
    run_in_parallel([passes.plan] * 4)
    plan()
    assert Counter(world.borrower.listed("tasks/", "state")) == {"scheduled": 2, "pending": 3}


def test_tasks_past_the_cap_wait_and_follow_as_others_end(lab, bo, outsider, set_quota):
    set_quota(gpus=2)
    first = bo.book()
    second = bo.book()
    third = bo.book()
    assert second["state"] == "scheduled"
    assert third.status == ("pending", "quota_gpus")
    assert outsider.book(gpus=2)["planned_start"] == first["planned_start"]

    lab.run(first)
    assert third["state"] == "scheduled"


def test_only_time_used_is_charged_and_a_waiting_task_gets_the_rest(world, lab, bo, set_quota):
    set_quota(weekly_gpu_seconds=10 * HOUR)
    first = bo.book(time_seconds=4 * HOUR, gpus=2)
    second = bo.book(time_seconds=4 * HOUR)
    assert quota_used(bo) == 8 * HOUR
    assert second.status == ("pending", "quota_weekly")

    lab.start(first)
    world.jump(HOUR)
    lab.finish(first)
    assert quota_used(bo) == 6 * HOUR
    assert second["state"] == "scheduled"

    bo.ok("POST", f"{second.path}cancel/")
    assert quota_used(bo) == 2 * HOUR

    world.jump(7 * DAY)
    assert quota_used(bo) == 0


@pytest.mark.parametrize(("resumable", "charged"), [(False, 0), (True, HOUR)])
def test_what_a_reclaim_made_worthless_is_refunded(world, lab, bo, owner, set_quota, resumable, charged):
    set_quota(weekly_gpu_seconds=10 * HOUR)
    task = bo.book(time_seconds=4 * HOUR, resumable=resumable, requeue=False)
    lab.start(task)
    world.jump(HOUR)
    lab.send_files(task, {"checkpoint": b"1"})
    world.jump(HOUR / 2)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.finish(task, 137, stopped=True)
    assert task["state"] == "preempted"
    assert quota_used(bo) == charged


def test_hours_in_advance_are_limited_but_a_start_at_once_is_not(lab, bo, set_quota):
    set_quota(advance_gpu_seconds=5 * HOUR)
    bo.book(start_at=later(DAY), time_seconds=4 * HOUR)
    detail = bo.refusal_detail("POST", "tasks/", task_body(start_at=later(2 * DAY), time_seconds=2 * HOUR))
    assert "5 GPU-hours booked in advance" in detail
    assert "by Tue 2 Mar 2027 12:00" in detail
    assert bo.book(time_seconds=8 * HOUR)["state"] == "scheduled"
    assert quota_used(bo, "advance_gpu_seconds") == 4 * HOUR


@pytest.mark.parametrize(
    ("limits", "fields", "code"),
    [
        ({"longest_seconds": HOUR}, {"time_seconds": HOUR + 1}, "quota_longest"),
        ({"gpus": 2}, {"gpus": 3}, "quota_gpus"),
        ({"weekly_gpu_seconds": HOUR}, {"gpus": 2, "time_seconds": HOUR}, "quota_weekly"),
        ({"weekly_gpu_seconds": 0}, {"time_seconds": None}, "quota_weekly"),
    ],
)
def test_what_no_waiting_would_allow_is_refused_at_once(lab, bo, set_quota, limits, fields, code):
    set_quota(**limits)
    assert bo.refused("POST", "tasks/", task_body(**fields)) == (422, code)
    assert bo.quote(**fields)["runnable"] is False


@pytest.mark.parametrize(
    ("limits", "fields", "code"),
    [
        ({"longest_seconds": 2 * HOUR}, {}, "quota_longest"),
        ({"longest_seconds": 2 * HOUR}, {"time_seconds": None}, "quota_longest"),
        ({"weekly_gpu_seconds": 2 * HOUR}, {}, "quota_weekly"),
        ({"weekly_gpu_seconds": 2 * HOUR}, {"start_at": "2027-06-02T08:00Z"}, "quota_weekly"),
    ],
)
def test_extending_is_no_way_around_a_quota(lab, bo, set_quota, limits, fields, code):
    set_quota(**limits)
    fields = {"time_seconds": HOUR} | fields
    task = bo.book(**fields)
    bo.ok("POST", f"{task.path}extend/", {"seconds": HOUR})
    assert bo.refused("POST", f"{task.path}extend/", {"seconds": 1}) == (409, code)


def test_a_task_runs_on_only_as_far_as_the_hours_go(world, lab, bo, set_quota):
    set_quota(weekly_gpu_seconds=HOUR + 100)
    task = bo.book(time_seconds=None)
    lab.start(task)
    world.jump(HOUR - 30)
    world.wait(120)
    assert seconds_until(task["reserved_until"]) == 10


def test_a_resumable_task_gets_the_hours_that_are_left_and_the_rest_next_week(world, lab, bo, set_quota):
    set_quota(weekly_gpu_seconds=10 * HOUR)
    task = bo.book(time_seconds=15 * HOUR, resumable=True)
    assert task["prediction"]["reserved_seconds"] == 10 * HOUR

    lab.start(task)
    world.jump(10 * HOUR)
    lab.send_files(task, {"checkpoint": b"1"})
    lab.finish(task, 143, stopped=True)
    assert task.status == ("pending", "quota_weekly")

    world.jump(7 * DAY)
    lab.beat()
    assert task["state"] == "scheduled"
    assert task["prediction"]["reserved_seconds"] == 5 * HOUR


def test_a_users_own_quota_replaces_everyones_and_a_teams_comes_on_top(lab, admin, bo, outsider, set_quota):
    set_quota(gpus=1, longest_seconds=HOUR)
    own_quota = set_quota("users/bo", gpus=3)
    assert own_quota["longest_seconds"] == HOUR

    admin.create_team("vision", bo, outsider)
    set_quota("teams/vision", gpus=3)
    outsider.book()
    assert bo.book(gpus=2)["state"] == "scheduled"

    waiting = bo.book()
    assert "The quota of the team vision is 3 GPUs" in waiting["message"]

    admin.ok("DELETE", "quotas/teams/vision/")
    plan()
    assert waiting["state"] == "scheduled"


def test_a_share_counts_as_its_part_of_the_card(lab, owner, bo, set_quota):
    set_quota(gpus=1)
    owner.ok("PATCH", lab.path, {"gpu_shares": True})
    tasks = [bo.book(gpu_share_mib=12_000) for _ in range(3)]
    assert [task["state"] for task in tasks] == ["scheduled", "scheduled", "pending"]


def test_a_long_grace_counts_as_time(world, lab, bo, set_quota):
    set_quota(weekly_gpu_seconds=HOUR)
    assert bo.refused("POST", "tasks/", task_body(time_seconds=60, grace_seconds=HOUR)) == (422, "quota_weekly")

    task = bo.book(time_seconds=60, grace_seconds=1830)
    lab.start(task)
    assert quota_used(bo) == 1860

    world.jump(990)
    lab.finish(task, 0, stopped=True)
    assert quota_used(bo) == 960
