"""What a user may see and look up.

Views start from these querysets, so anything that a user may not see is a 404. A `find_` function returns None for it.
"""

import re

from django.db.models import Q, QuerySet

from reservations.models import (
    ApiToken,
    Dataset,
    Destination,
    Event,
    Host,
    Invitation,
    Notice,
    PastRun,
    Quota,
    Reclaim,
    Reservation,
    Share,
    Task,
    Team,
    Upload,
    User,
    Window,
)

_ARRAY_PART_NAME = re.compile(r"(?P<array_id>[a-z0-9]+)_(?P<index>[0-9]{1,10})")


# Tasks and their files


def tasks(user: User) -> QuerySet[Task]:
    return _with_details(Task.objects.filter(user=user))


def shared_tasks(user: User) -> QuerySet[Task]:
    """Return other people's tasks that are shared with the user, or with one of the user's teams."""
    shared_ids = _shares_for(user).values("task")
    return _with_details(Task.objects.filter(Q(pk__in=shared_ids) | Q(parent__in=shared_ids))).select_related("user")


def has_shared_tasks(user: User) -> bool:
    return _shares_for(user).exists()


def _shares_for(user: User) -> QuerySet[Share]:
    shares = Share.objects.filter(Q(user=user) | Q(team__in=user.memberships.values("team")))
    return shares.exclude(task__user=user)


def _with_details(some_tasks: QuerySet[Task]) -> QuerySet[Task]:
    return some_tasks.select_related(*Task.DETAILS, "array_details", "reservation__host", "team")


def task_named(user: User, name: str) -> QuerySet[Task]:
    return _named(tasks(user), name)


def find_readable_task(user: User, name: str) -> Task | None:
    """Return a task whose log and results the user may read. Nothing else of another user's task may be shown."""
    return task_named(user, name).first() or _named(shared_tasks(user), name).first()


def _named(some_tasks: QuerySet[Task], name: str) -> QuerySet[Task]:
    """Select a task by its id. As in Slurm, a part of an array can also be named `ARRAY_INDEX`."""
    if part := _ARRAY_PART_NAME.fullmatch(name):
        return some_tasks.filter(parent=part["array_id"], array_index=int(part["index"]))
    return some_tasks.filter(pk=name)


def find_task(user: User, name: str) -> Task | None:
    return task_named(user, name).first()


def tasks_with_ids(user: User, task_ids: list[str]) -> QuerySet[Task]:
    return tasks(user).filter(pk__in=task_ids)


def attempts(user: User) -> QuerySet[Reservation]:
    """Return the started attempts whose use the user may see.

    They are the user's own, those on the user's hosts, and those of the teams that the user owns.
    """
    started = Reservation.objects.exclude(started_at=None)
    if user.is_superuser:
        return started
    return started.filter(Q(user=user) | Q(host__in=owned_hosts(user)) | Q(team__in=user.owned_team_ids))


def past_runs(user: User, host: Host | None = None) -> QuerySet[PastRun]:
    """Return the user's own runs and those on the user's hosts, oldest first. With `host`, return only its runs."""
    runs = PastRun.objects.order_by("submitted_at", "pk")
    if not user.is_superuser:
        runs = runs.filter(Q(user=user) | Q(host__in=owned_hosts(user)))
    return runs.filter(host=host) if host else runs


def uploads(user: User) -> QuerySet[Upload]:
    return Upload.objects.filter(user=user)


def find_upload(user: User, upload_id: str) -> Upload | None:
    return uploads(user).filter(pk=upload_id).first()


def datasets(user: User) -> QuerySet[Dataset]:
    """Return the user's own data sets, and those that are shared with the user's teams."""
    return Dataset.objects.filter(Q(user=user) | Q(team__in=user.teams.all())).select_related("user", "team", "upload")


def has_own_dataset(user: User, name: str) -> bool:
    return user.datasets.filter(name=name).exists()


# Hosts


def hosts(user: User) -> QuerySet[Host]:
    """Return the hosts that the user may book, and the user's own."""
    present = Host.objects.filter(removed_at=None).select_related("owner", "team")
    present = present.prefetch_related("gpus", "reclaims", "borrowers", "accounts__user")
    if user.is_superuser:
        return present
    lent_to_user = Host.objects.filter(Q(is_restricted=False) | Q(team__members=user) | Q(borrowers__members=user))
    bookable = lent_to_user.exclude(seen_at=None).filter(owner__is_active=True)
    return present.filter(Q(pk__in=owned_hosts(user)) | Q(pk__in=bookable))


def find_host(user: User, id_or_name: str) -> Host | None:
    return hosts(user).filter(Q(pk=id_or_name) | Q(name=id_or_name)).first()


def owned_hosts(user: User) -> QuerySet[Host]:
    """Return the hosts of the user and of the teams that the user owns.

    Removed hosts are included, because their owners may still see their past.
    """
    owned_teams = user.memberships.filter(is_owner=True).values("team")
    return Host.objects.filter(Q(owner=user) | Q(team__in=owned_teams))


def removed_hosts(user: User) -> QuerySet[Host]:
    """Return the removed hosts whose past the user may see."""
    all_hosts = Host.objects.all() if user.is_superuser else owned_hosts(user)
    return all_hosts.exclude(removed_at=None).prefetch_related("gpus", "reclaims")


def managed_hosts(user: User) -> QuerySet[Host]:
    if user.is_superuser:
        return hosts(user)
    return hosts(user).filter(pk__in=owned_hosts(user))


def manages(user: User, host: Host) -> bool:
    if user.is_superuser or host.owner_id == user.pk:
        return True
    return bool(host.team_id) and host.team_id in user.owned_team_ids


def reclaims(user: User) -> QuerySet[Reclaim]:
    return Reclaim.objects.filter(host__in=managed_hosts(user)).select_related("host")


def windows(user: User) -> QuerySet[Window]:
    return Window.objects.filter(host__in=managed_hosts(user))


# People and teams


def users(user: User) -> QuerySet[User]:
    if user.is_superuser:
        return User.objects.all()
    return User.objects.filter(pk=user.pk)


def users_with_teams(user: User) -> QuerySet[User]:
    return users(user).prefetch_related("teams")


def teams(user: User) -> QuerySet[Team]:
    """Return the teams whose names the user may see. A lender sees them all, to choose whom to lend to."""
    if user.is_lender:
        return Team.objects.all()
    return user.teams.all()


def teams_with_members(user: User) -> QuerySet[Team]:
    return teams(user).prefetch_related("memberships__user")


def find_team(user: User, name: str) -> Team | None:
    return teams(user).filter(name=name).first()


def joined_teams(user: User) -> QuerySet[Team]:
    """Return the teams whose members the user may see."""
    if user.is_superuser:
        return Team.objects.all()
    return Team.objects.filter(pk__in=user.memberships.values("team"))


def managed_teams(user: User) -> QuerySet[Team]:
    if user.is_superuser:
        return Team.objects.all()
    return Team.objects.filter(pk__in=user.owned_team_ids)


def leads(user: User, team: Team) -> bool:
    return user.is_superuser or team.pk in user.owned_team_ids


def invitations(user: User) -> QuerySet[Invitation]:
    """Return the open invitations to the teams that the user manages, newest first."""
    pending = Invitation.objects.select_related("inviter", "team").order_by("-created_at")
    if user.is_superuser:
        return pending
    return pending.filter(team__in=user.owned_team_ids)


def quotas(user: User) -> QuerySet[Quota]:
    """Return every quota, oldest first. Only an admin may list them."""
    if not user.is_superuser:
        return Quota.objects.none()
    return Quota.objects.select_related("user", "team").order_by("pk")


def quotas_by_subject(user: User) -> QuerySet[Quota]:
    return quotas(user).order_by("-for_everyone", "user__username", "team__name")


def audit_events(user: User) -> QuerySet[Event]:
    """Return what the user has done, and what anyone has done to the user's hosts."""
    events = Event.objects.exclude(actor_name="").select_related("host")
    if not user.is_superuser:
        events = events.filter(Q(actor=user) | Q(host__in=owned_hosts(user)))
    return events


# A user's own account


def tokens(user: User) -> QuerySet[ApiToken]:
    return user.tokens.order_by("-created_at")


def notices(user: User) -> QuerySet[Notice]:
    return user.notices.order_by("-pk")


def destinations(user: User) -> QuerySet[Destination]:
    return user.destinations.all()
