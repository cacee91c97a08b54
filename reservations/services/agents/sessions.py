"""Who may open a session into a running task, and for how long. `reservations.relay` carries the bytes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.sessions.models import Session as BrowserSession
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gputide.core.reason_codes import Reason
from gputide.core.units import describe_duration
from reservations.messages import TaskMessage
from reservations.models import ApiToken, Host, Reservation, SessionRequest, State, Task, User
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict, Forbidden

WAIT_FOR_HOST = timedelta(seconds=30)
_WARN_BEFORE_STOP = timedelta(minutes=5)


@dataclass(frozen=True)
class Permit:
    """What a session rests on. It is checked again every few seconds, for as long as the session is open."""

    key: str
    user_id: int
    task_id: str
    reservation_id: str
    token_id: str | None
    browser_session_key: str | None
    password_digest: str
    """Django signs a user's browsers out when this changes."""


@dataclass(frozen=True)
class Standing:
    end: str = ""
    """If this is set, it says why the session must end."""
    notices: tuple[tuple[object, str], ...] = ()
    """Sentences for the person, each after a value that stays the same for as long as it is the same news."""


def find_obstacle(task: Task) -> Conflict | None:
    """Return the reason why there is no way into a task now, if there is one."""
    reservation = task.reservation
    if task.is_hold:
        return Conflict("no_way_in", "A hold runs nothing. You log in to its host with your own account.")
    if task.array_size:
        return Conflict("no_way_in", "An array runs nothing itself. Name one of its tasks, as in ID_INDEX.")
    if task.reason == Reason.PAUSED:
        return Conflict("not_running", f"The task is not running. {task.message}")
    if task.state != State.RUNNING or reservation is None:
        return Conflict("not_running", f"The task is not running. Its state is {task.state}.")
    host = reservation.host
    if not host.sessions:
        cause = "it has no sandbox or an older agent, or its owner has turned that off"
        return Conflict("no_way_in", f"{host.name} offers no way in: {cause}.")
    if not host.online:
        return Conflict("host_offline", f"{host.name} is offline.")
    return None


def request(
    actor: User, unlocked_task: Task, web_server_url: str, *, token: ApiToken | None, browser_session_key: str | None
) -> Permit:
    """Ask a task's host to dial in. Nobody but the task's own user may, not even an admin."""
    if unlocked_task.user_id != actor.pk:
        raise Forbidden("not_yours", "Only the task's borrower may get into it.")
    with locks.task(unlocked_task.pk) as task:
        if obstacle := find_obstacle(task):
            raise obstacle
        reservation = task.reservation
        assert reservation is not None
        reservation.session_requests.filter(created_at__lt=timezone.now() - WAIT_FOR_HOST).delete()
        session_request = reservation.session_requests.create(web_server_url=web_server_url)
        message = TaskMessage.SESSION_WITH_TOKEN(token=str(token)) if token else TaskMessage.SESSION_IN_BROWSER()
        events.record(task, "session_opened", message, actor)
        wakeups.host_changed(reservation.host, only_bookings=True)
    return Permit(
        key=session_request.key,
        user_id=actor.pk,
        task_id=task.pk,
        reservation_id=reservation.pk,
        token_id=token.pk if token else None,
        browser_session_key=browser_session_key,
        password_digest=actor.get_session_auth_hash(),
    )


def ids_by_reservation(reservations: Sequence[Reservation], now: datetime) -> dict[str, list[str]]:
    """Return the requests for which a host is to dial in."""
    running = [reservation for reservation in reservations if reservation.started_at]
    waiting = SessionRequest.objects.filter(reservation__in=running, created_at__gte=now - WAIT_FOR_HOST)
    ids: dict[str, list[str]] = defaultdict(list)
    for reservation_id, request_id in waiting.values_list("reservation", "pk"):
        ids[reservation_id].append(request_id)
    return ids


@transaction.atomic
def take_request(host: Host, request_id: str) -> SessionRequest:
    """Hand a request to the host that has dialled in for it. That works once."""
    requests = SessionRequest.objects.filter(pk=request_id, reservation__host=host)
    session_request = requests.first()
    if session_request is None:
        raise Conflict("no_such_session", "Nobody is waiting for that session.")
    requests.delete()
    return session_request


def check(permits: Sequence[Permit]) -> list[Standing]:
    """Say for each open session whether it may go on. This takes a few queries, however many there are."""
    now = timezone.now()
    active_users = User.objects.filter(pk__in={permit.user_id for permit in permits}, is_active=True)
    unexpired = Q(expires_at=None) | Q(expires_at__gt=now)
    tokens = ApiToken.objects.filter(unexpired, pk__in={permit.token_id for permit in permits})
    browser_keys = {permit.browser_session_key for permit in permits}
    browser_sessions = BrowserSession.objects.filter(pk__in=browser_keys, expire_date__gt=now)
    password_digests = {user.pk: user.get_session_auth_hash() for user in active_users}
    valid_credentials = {*tokens.values_list("pk", flat=True), *browser_sessions.values_list("pk", flat=True)}
    reservations = Reservation.objects.select_related("task__timing").in_bulk(
        {permit.reservation_id for permit in permits}
    )

    def judge(permit: Permit) -> Standing:
        reservation = reservations.get(permit.reservation_id)
        if permit.user_id not in password_digests:
            return Standing(end="Your account has been closed.")
        if (permit.token_id or permit.browser_session_key) not in valid_credentials:
            return Standing(end="The token or the sign-in that opened this session is no longer valid.")
        if permit.browser_session_key and permit.password_digest != password_digests[permit.user_id]:
            return Standing(end="Your password has been changed. Sign in again.")
        if reservation and reservation.held_mib is not None:
            return Standing(end="The task has been paused. You can get in again once it goes on.")
        if reservation is None or reservation.stage != Reservation.Stage.GRANTED:
            return Standing(end="The task has stopped.")
        return Standing(notices=_list_notices(reservation, now))

    return [judge(permit) for permit in permits]


def _list_notices(reservation: Reservation, now: datetime) -> tuple[tuple[object, str], ...]:
    notices: list[tuple[object, str]] = []
    time_left = reservation.reserved_until - now
    if timedelta() < time_left <= min(_WARN_BEFORE_STOP, seconds(reservation.run_seconds / 2)):
        notices.append((reservation.reserved_until, _warn_of_stop(reservation, time_left)))
    if reservation.idle_release_at and reservation.idle_release_at > now:
        message = TaskMessage.IDLE_WHILE_OTHERS_WAIT(seconds=(reservation.idle_release_at - now).total_seconds())
        notices.append((reservation.idle_release_at, str(message)))
    return tuple(notices)


def _warn_of_stop(reservation: Reservation, time_left: timedelta) -> str:
    duration = describe_duration(time_left.total_seconds())
    if reservation.is_a_piece and reservation.run_seconds < reservation.task.allowed_seconds:
        return f"This piece of the task ends in {duration}, which closes this session. The task goes on later."
    advice = "" if reservation.stop_reason else f" `gputide extend {reservation.task_id} 30m` asks for more."
    return f"The task's time ends in {duration}.{advice}"
