"""The pages for admins and the owners of teams."""

import pytest
from django.test import Client

from gputide.core.units import HOUR
from reservations.models import Invitation, PastRun, Team
from reservations.services.tasks import templates


def test_an_admin_makes_a_team_and_its_owner_fills_it(admin, bo, outsider):
    path = admin.browser().post("/teams/", {"name": "vision"}).url
    admin.browser().post(path, {"username": "Bo", "is_owner": "on"})
    client = bo.browser()
    assert "Invite them instead" in client.post(path, {"username": "zoe"}).text

    client.post(path, {"username": "OTTO@example.org"})
    assert sorted(Team.objects.get().members.values_list("username", flat=True)) == ["bo", "otto"]

    client.post(f"{path}members/{outsider.user.pk}/remove/", {"confirmed": ""})
    assert outsider.browser().get(path).status_code == 404

    admin.browser().post(f"{path}delete/", {"confirmed": ""})
    assert not Team.objects.exists()


def test_a_teams_owner_invites_to_it_alone_and_can_withdraw(admin, bo):
    admin.create_team("vision", owners=[bo])
    admin.create_team("speech")
    client = bo.browser()
    form = {"email": "zoe@example.org", "may_lend": "on"}
    for team in ("", "speech"):
        refusal = client.post("/invite/", form | {"team": team})
        assert refusal.context["new_invitation"] is None
    link = client.post("/invite/", form | {"team": "vision"}, follow=True).context["link"]
    assert Client().get(link).status_code == 200
    assert Invitation.objects.get().may_lend is False

    client.post(f"/invite/{Invitation.objects.get().pk}/withdraw/", {"confirmed": ""})
    assert Client().get(link).status_code == 404


def test_closing_an_account_cancels_its_tasks_and_is_audited(lab, admin, bo):
    task = bo.book()
    client = admin.browser()
    assert [user.username for user in client.get("/people/?q=BO@").context["page"]] == ["bo"]

    client.post(f"/people/{bo.user.pk}/", {"save": "", "email": "bo@example.org", "confirmed": ""})
    assert lab.assignment(task) is None
    assert bo.call("GET", "me/").status_code == 401
    assert "Changed the user bo: the account is closed." in client.get("/audit/?q=ROOT").text


def test_a_persons_quota_starts_as_everyones_and_takes_its_place(admin, bo):
    client = admin.browser()
    path = f"/quotas/users/{bo.user.pk}/"
    client.post("/quotas/everyone/", {"weekly_gpu_seconds": 1.5, "longest_seconds": "12h"})
    assert client.get(path).context["form"]["weekly_gpu_seconds"].value() == "1.5"

    client.post(path, {"weekly_gpu_seconds": 40})
    assert sorted(admin.listed("quotas/", "weekly_gpu_seconds")) == [1.5 * HOUR, 40 * HOUR]
    assert "of 40" in bo.browser().get("/").text

    client.post(path, {"remove": "", "confirmed": ""})
    assert "of 1.5" in bo.browser().get("/").text


def test_a_shipped_template_is_changed_as_a_copy_and_comes_back(admin):
    client = admin.browser()
    path = "/templates/detect-objects/edit/"
    shipped = templates.available()["detect-objects"]
    form = client.get(path).context["form"].initial
    assert "A template has that name" in client.post("/templates/new/", form).text

    client.post(path, form | {"definition": form["definition"].replace(shipped.definition.title, "Count birds")})
    assert "Count birds" in client.get("/book/").text

    assert "Delete the template detect-objects?" in client.post(path, {"delete": ""}).text
    assert templates.available()["detect-objects"] != shipped

    client.post(path, {"delete": "", "confirmed": ""})
    assert templates.available()["detect-objects"] == shipped


def test_health_shows_a_silent_worker_and_why_tasks_wait(world, lab, admin, bo):
    bo.book(time_seconds=9 * HOUR)
    bo.book(time_seconds=9 * HOUR)
    world.wait(10)
    page = admin.browser().get("/health/").text
    assert "At work since" in page
    assert "1 pending" in page

    world.jump(HOUR)
    assert "nothing is being planned" in admin.browser().get("/health/").text


def test_the_predictors_record_sets_what_was_promised_against_what_happened(world, lab, admin, bo):
    outcomes = [
        ("trained", 100, "completed"),
        ("trained", 50, "completed"),
        ("trained", 200, "timeout"),
        ("trained", 1, "failed"),
        ("new_gpu", 125, "completed"),
    ]
    for basis, seconds, outcome in outcomes:
        task = bo.book()
        lab.run(task)
        world.wait(10)
        prediction = {"basis": basis, "expected_seconds": 100, "reserved_seconds": 200, "chance": 0.9}
        PastRun.objects.filter(reservation__task=task.id).update(
            prediction=prediction, run_seconds=seconds, outcome=outcome
        )
    page = admin.browser().get("/predictor/?basis=trained").context
    score = page["score"]
    assert score.runs == 3
    assert score.promised_misses == pytest.approx(0.1)
    assert score.misses == pytest.approx(1 / 3)
    assert score.utilisation == pytest.approx(350 / 600)
    assert score.median_error == pytest.approx(0.5)
    assert page["over_time"]["misses"] == [[10], [33.3]]
    assert [row.runs for _, _, row in page["rows"]] == [3, 1]
