"""The pages on which owners lend GPUs and take them back."""

import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from reservations.models import Reclaim, Window
from tests.reservations.cast import later

BASE_FORM = {"timezone": "UTC", "gpu_uuids": ["GPU-lab-0"]}
NIGHTS = BASE_FORM | {"timezone": "Europe/Berlin", "hours": "Mon-Sun 19:00-08:00; Sat-Sun"}


def test_weekly_hours_are_previewed_published_and_replaced(world, owner):
    lab = world.machine(lend=False)
    client = owner.browser()
    path = f"/hosts/{lab.id}/lending/"
    assert "not a day of the week" in client.post(path, NIGHTS | {"hours": "Moon", "save": 1}).text

    # The preview has a cell for each hour of the week, from Monday, which is "1" where the hour is lent.
    preview = client.post(path, NIGHTS)
    assert "Fri 5 Mar 18:00 to Mon 8 Mar 07:00" in preview.text
    assert Window.objects.count() == 0

    weekday = "1" * 8 + "0" * 11 + "1" * 5
    weekend = "1" * 48
    assert preview.context["form"].cells == weekday * 5 + weekend

    preview = client.post(path, NIGHTS | {"hours": "Sun 22:30-01:30"})
    assert preview.context["form"].cells == "1" + "0" * 166 + "1"

    saved = client.post(path, NIGHTS | {"save": 1})
    assert saved["HX-Redirect"] == path

    # The clock stands still, so the two windows are equally old and may be listed in either order.
    reordered = NIGHTS | {"hours": "Sat-Sun; Mon-Sun 19:00-08:00"}
    assert client.get(path).context["form"].initial in (NIGHTS, reordered)

    client.post(path, NIGHTS | {"hours": "Wed 12:00-13:00", "keep": "on", "save": 1})
    assert Window.objects.count() == 3

    client.post(path, NIGHTS | {"hours": "Sun", "save": 1})
    assert str(Window.objects.get()) == "Sun (Europe/Berlin)"


def test_no_change_displaces_a_booking_that_its_owner_has_not_been_shown(lab, bo, owner):
    task = bo.book(not_before=later(3600), cpus=4)
    client = owner.browser()
    calendar = b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:20270301\nEND:VEVENT\nEND:VCALENDAR\n"
    blackout = BASE_FORM | {"kind": "blackout", "save": 1}
    once = blackout | {"start": "2027-03-01T12:30", "end": "2027-03-02T00:00"}
    for path, form in (
        (f"/hosts/{lab.id}/lending/once/", once),
        (f"/hosts/{lab.id}/lending/calendar/", blackout | {"file": SimpleUploadedFile("a.ics", calendar)}),
        (f"/windows/{Window.objects.get().pk}/delete/", {}),
        (f"/hosts/{lab.id}/settings/", {"name": "lab", "turnover_seconds": 10, "no_show_seconds": "30m", "cpus": 1}),
        (f"/hosts/{lab.id}/reclaim/", BASE_FORM | {"mode": "now"}),
    ):
        assert f"<code>{task.id}</code>" in client.post(path, form).text
        assert task["state"] == "scheduled"
    client.post(f"/hosts/{lab.id}/lending/once/", once | {"seen": task.id})
    assert task["state"] == "pending"


def test_a_host_is_free_only_once_it_says_so(lab, bo, owner):
    task = bo.book()
    lab.start(task)
    client = owner.browser()
    preview = client.post(f"/hosts/{lab.id}/reclaim/", BASE_FORM | {"mode": "drain"})
    assert "is running, and is stopped early" not in preview.text
    assert task.id in client.get(f"/hosts/{lab.id}/reclaim/").text
    assert Reclaim.objects.count() == 0

    path = client.post(
        f"/hosts/{lab.id}/reclaim/", BASE_FORM | {"mode": "now", "confirmed": "", "seen_running": task.id}
    ).url
    assert "Unconfirmed" in client.get(path).text

    for _ in range(2):
        lab.beat()
    page = client.get(path).text
    assert "has heard" in page
    assert "still running" in page
    assert "is free" not in page

    lab.finish(task, 137, stopped=True)
    lab.beat()
    assert "lab is free" in client.get(path).text
    assert "Lent and idle" in client.post(f"/hosts/{lab.id}/reclaim/undo/", follow=True).text


def test_a_card_that_is_missing_while_the_hours_are_changed_is_not_lent_when_it_is_back(world, owner):
    lab = world.machine(models=["T4", "T4"], lend=False)
    lab.gpus.pop()
    lab.beat()
    owner.browser().post(f"/hosts/{lab.id}/lending/", BASE_FORM | {"hours": "always", "save": 1})
    assert Window.objects.get().gpu_uuids == ["GPU-lab-0"]


def test_stopping_tasks_sooner_takes_back_no_more_than_before(world, bo, owner):
    lab = world.machine(models=["T4", "T4"])
    for _ in range(2):
        lab.start(bo.book())
    client = owner.browser()
    form = BASE_FORM | {"mode": "drain", "confirmed": "", "until": "2027-03-01T15:00"}
    page = client.post(f"/hosts/{lab.id}/reclaim/", form, follow=True).text
    link = re.search(r'href="([^"]*)">Stop them sooner', page)[1]
    effect = client.get(link).context["effect"]
    assert effect.reclaim.gpu_uuids == ["GPU-lab-0"]
    assert effect.reclaim.until.hour == 15
    assert len(effect.affected) == 1


def test_a_task_that_has_started_since_the_preview_is_shown_before_it_is_stopped(lab, bo, owner):
    task = bo.book()
    client = owner.browser()
    window_id = Window.objects.get().pk
    lab.start(task)
    as_previewed = {"confirmed": "", "seen": task.id}
    for path, form in (
        (f"/hosts/{lab.id}/reclaim/", BASE_FORM | {"mode": "now"}),
        (f"/windows/{window_id}/delete/", {}),
    ):
        assert "is running, and is stopped early" in client.post(path, form | as_previewed).text
        assert task["reason"] == "started"
    assert owner.refused("POST", f"{lab.path}reclaim/", {"mode": "now", "seen_running": []}) == (
        409,
        "preview_outdated",
    )


def test_taking_back_some_cards_names_them(world, owner):
    lab = world.machine(models=["T4"] * 4)
    form = {"gpu_uuids": ["GPU-lab-1", "GPU-lab-3"], "mode": "now", "confirmed": ""}
    path = owner.browser().post(f"/hosts/{lab.id}/reclaim/", form).url
    for _ in range(2):
        lab.beat()
    page = owner.browser().get(path).text
    assert "GPUs 1, 3 of lab are free" in page
    assert "lab is free" not in page
    assert "GPUs 1, 3 taken back" in owner.browser().get("/dashboard/").text


def test_lending_again_names_the_tasks_for_which_it_comes_too_late(lab, bo, owner):
    task = bo.book()
    lab.start(task)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    page = owner.browser().post(f"/hosts/{lab.id}/reclaim/undo/", follow=True).text
    assert re.search(f"stopped all the same.*{task.id}", page)


@pytest.mark.parametrize("tab", ["once", "calendar"])
def test_a_new_window_starts_from_the_cards_that_are_lent(world, owner, tab):
    lab = world.machine(models=["T4"] * 4, lend=False)
    lent = ["GPU-lab-0", "GPU-lab-1", "GPU-lab-2"]
    lab.lend(gpu_uuids=lent)
    assert owner.browser().get(f"/hosts/{lab.id}/lending/{tab}/").context["form"]["gpu_uuids"].value() == lent


def test_a_blackout_of_the_lent_cards_also_keeps_those_that_are_lent_later(world, owner):
    lab = world.machine(models=["T4"] * 2, lend=False)
    lab.lend(gpu_uuids=["GPU-lab-0"])
    form = BASE_FORM | {"kind": "blackout", "start": "2027-03-05T00:00", "end": "2027-03-06T00:00", "save": 1}
    owner.browser().post(f"/hosts/{lab.id}/lending/once/", form)
    assert Window.objects.get(kind="blackout").gpu_uuids is None


@pytest.mark.parametrize("kind", ["blackout", "lend"])
def test_a_time_that_has_passed_is_refused(lab, owner, kind):
    form = BASE_FORM | {"kind": kind, "start": "2026-03-01T12:00", "end": "2026-03-08T12:00", "save": 1}
    assert "That time has passed" in owner.browser().post(f"/hosts/{lab.id}/lending/once/", form).text
    assert Window.objects.count() == 1


def test_a_window_is_deleted_only_after_asking(lab, owner):
    path = f"/windows/{Window.objects.get().pk}/delete/"
    assert "Delete this window?" in owner.browser().post(path).text
    assert Window.objects.exists()

    owner.browser().post(path, {"confirmed": ""})
    assert not Window.objects.exists()
