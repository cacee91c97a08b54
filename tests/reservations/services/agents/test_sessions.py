"""Who may open a session, and what ends one."""

from datetime import timedelta

import pytest
from django.utils import timezone

from reservations.models import ApiToken, Host, Task, User
from reservations.services.agents import sessions
from reservations.services.base.errors import Conflict, Forbidden


@pytest.fixture
def lab(world):
    return world.machine(sessions=True)


@pytest.fixture
def task(lab, bo):
    booked = bo.book(time_seconds=3600)
    lab.start(booked)
    return booked


def open_session(task, user=None):
    row = Task.objects.get(pk=task.id)
    user = user or row.user
    return sessions.request(user, row, "http://web-1", token=user.tokens.first(), browser_session_key=None)


def test_not_even_an_admin_gets_in(task, admin):
    with pytest.raises(Forbidden):
        open_session(task, User.objects.get(is_superuser=True))


def test_only_the_tasks_own_host_can_take_a_request_and_only_once(world, lab, task):
    permit = open_session(task)
    lab.beat()
    (request_id,) = lab.assignment(task).session_ids
    with pytest.raises(Conflict):
        sessions.take_request(Host.objects.get(pk=world.machine("other").id), request_id)

    host = Host.objects.get(pk=lab.id)
    assert sessions.take_request(host, request_id).key == permit.key
    with pytest.raises(Conflict):
        sessions.take_request(host, request_id)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: User.objects.update(is_active=False), "account has been closed"),
        (lambda: ApiToken.objects.update(expires_at=timezone.now() - timedelta(seconds=1)), "no longer valid"),
    ],
)
def test_a_session_ends_with_its_account_or_its_token(task, change, cause):
    permit = open_session(task)
    assert sessions.check([permit]) == [sessions.Standing()]
    change()
    assert cause in sessions.check([permit])[0].end


def test_a_new_password_ends_the_terminals_in_browsers(task, client):
    row = Task.objects.get(pk=task.id)
    client.force_login(row.user)
    permit = sessions.request(row.user, row, "http://web-1", token=None, browser_session_key=client.session.session_key)
    assert sessions.check([permit]) == [sessions.Standing()]
    row.user.set_password("another long password")
    row.user.save()
    assert "password has been changed" in sessions.check([permit])[0].end


def test_checking_many_sessions_takes_a_few_queries(task, django_assert_max_num_queries):
    permits = [open_session(task) for _ in range(20)]
    with django_assert_max_num_queries(4):
        sessions.check(permits)
