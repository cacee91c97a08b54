"""What the command line asks, or warns of, before a change that is hard to undo."""

import secrets
from datetime import date, timedelta

import pytest


@pytest.fixture
def newcomer(site):
    """The name of an account that the test may close."""
    name = f"user-{secrets.token_hex(3)}"
    site.add_user(name)
    return name


def find_account(site, name):
    return next(user for user in site.root.results("users/") if user["username"] == name)


def test_a_window_is_deleted_only_if_its_owner_agrees(site):
    host = site.add_host(lend=False)
    window = host.lend()

    declined = site.answer("n", "unlend", window["id"], user=site.owner)
    assert f"Delete {window['description']}?" in declined.stderr
    assert len(site.owner.results("windows/", host=host.id)) == 1

    site.answer("y", "unlend", window["id"], user=site.owner)
    assert site.owner.results("windows/", host=host.id) == []


def test_an_account_is_closed_only_if_the_admin_agrees(site, newcomer):
    declined = site.answer("n", "users", newcomer.upper(), "--close", user=site.root)
    assert f"Closing the account of {newcomer} cancels all their tasks" in declined.stderr
    assert find_account(site, newcomer)["is_active"]

    site.answer("y", "users", newcomer, "--close", user=site.root)
    assert not find_account(site, newcomer)["is_active"]


def test_a_member_is_taken_out_of_a_team_only_if_the_admin_agrees(site, newcomer):
    team = f"team-{secrets.token_hex(3)}"
    site.says("teams", "add", team, newcomer, user=site.root)

    declined = site.answer("n", "teams", "rm", team, newcomer, user=site.root)
    assert f"Take {newcomer} out of {team}?" in declined.stderr
    assert find_account(site, newcomer)["teams"] == [team]

    site.answer("y", "teams", "rm", team, newcomer, user=site.root)
    assert find_account(site, newcomer)["teams"] == []
    site.root.delete(f"teams/{team}/")


def test_lending_warns_of_a_card_that_was_kept_so_far(site):
    host = site.add_host(gpus="2xRTX 4090", lend=False)
    host.lend(gpu_uuids=[host.get()["gpus"][0]["uuid"]])
    output = site.says("lend", host.name, "--until", "now+5h", user=site.owner)
    assert "no other window lends GPU 1" in output


def test_lending_warns_of_an_event_that_takes_no_time(site, tmp_path):
    host = site.add_host(lend=False)
    day = f"{date.today() + timedelta(days=7):%Y%m%d}"
    calendar = tmp_path / "deadlines.ics"
    calendar.write_text(
        "BEGIN:VCALENDAR\n"
        f"BEGIN:VEVENT\nUID:1\nDTSTART:{day}T080000Z\nDURATION:PT1H\nEND:VEVENT\n"
        f"BEGIN:VEVENT\nUID:2\nSUMMARY:Deadline\nDTSTART:{day}T120000Z\nEND:VEVENT\n"
        "END:VCALENDAR\n"
    )
    output = site.says("lend", host.name, "--blackout", "--ics", calendar, user=site.owner)
    assert "Warning: The event 'Deadline' is skipped" in output
