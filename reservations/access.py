"""What a user may see. Views start from these querysets, so anything else is a 404."""

import re

from django.db.models import Q, QuerySet

from reservations.models import (
    Dataset,
    Event,
    Host,
    Invitation,
    PastRun,
    Reclaim,
    Reservation,
    Task,
    Team,
    Upload,
    User,
    Window,
)


def tasks(user: User) -> QuerySet[Task]:
    return Task.objects.filter(user=user).select_related(*Task.DETAILS, "array_details", "reservation__host", "team")


def task_named(user: User, name: str) -> QuerySet[Task]:
    """By its id, or as in Slurm by ARRAY_INDEX."""
    part = re.fullmatch(r"([a-z0-9]+)_([0-9]{1,10})", name)
    return tasks(user).filter(parent=part[1], array_index=int(part[2])) if part else tasks(user).filter(pk=name)


def find_task(user: User, name: str) -> Task | None:
    return task_named(user, name).first()


def past_runs(user: User) -> QuerySet[PastRun]:
    """The user's own, and those on the user's hosts."""
    runs = PastRun.objects.order_by("submitted_at", "pk")
    return runs if user.is_superuser else runs.filter(Q(user=user) | Q(host__in=owned_hosts(user)))


def uploads(user: User) -> QuerySet[Upload]:
    return Upload.objects.filter(user=user)


def find_upload(user: User, upload_id: str) -> Upload | None:
    return uploads(user).filter(pk=upload_id).first()


def hosts(user: User) -> QuerySet[Host]:
    """Those that the user may book, and the user's own."""
    present = Host.objects.filter(removed_at=None).select_related("owner", "team")
    present = present.prefetch_related("gpus", "reclaims", "borrowers", "accounts__user")
    if user.is_superuser:
        return present
    lent_to_them = Host.objects.filter(Q(is_restricted=False) | Q(team__members=user) | Q(borrowers__members=user))
    return present.filter(Q(pk__in=owned_hosts(user)) | Q(pk__in=lent_to_them.exclude(seen_at=None)))


def find_host(user: User, id_or_name: str) -> Host | None:
    return hosts(user).filter(Q(pk=id_or_name) | Q(name=id_or_name)).first()


def owned_hosts(user: User) -> QuerySet[Host]:
    """Removed ones too, since their past is still their owners' to see."""
    return Host.objects.filter(Q(owner=user) | Q(team__in=user.memberships.filter(is_owner=True).values("team")))


def managed_hosts(user: User) -> QuerySet[Host]:
    return hosts(user) if user.is_superuser else hosts(user).filter(pk__in=owned_hosts(user))


def manages(user: User, host: Host) -> bool:
    return user.is_superuser or host.owner_id == user.pk or (bool(host.team_id) and host.team_id in user.owned_team_ids)


def reclaims(user: User) -> QuerySet[Reclaim]:
    return Reclaim.objects.filter(host__in=managed_hosts(user)).select_related("host")


def windows(user: User) -> QuerySet[Window]:
    return Window.objects.filter(host__in=managed_hosts(user))


def users(user: User) -> QuerySet[User]:
    return User.objects.all() if user.is_superuser else User.objects.filter(pk=user.pk)


def teams(user: User) -> QuerySet[Team]:
    """Whoever lends hosts chooses among all teams, and so knows their names."""
    return Team.objects.all() if user.is_lender else user.teams.all()


def find_team(user: User, name: str) -> Team | None:
    return teams(user).filter(name=name).first()


def joined_teams(user: User) -> QuerySet[Team]:
    """Those whose members the user may see."""
    return Team.objects.all() if user.is_superuser else Team.objects.filter(pk__in=user.memberships.values("team"))


def led_teams(user: User) -> QuerySet[Team]:
    return Team.objects.all() if user.is_superuser else Team.objects.filter(pk__in=user.owned_team_ids)


def leads(user: User, team: Team) -> bool:
    return user.is_superuser or team.pk in user.owned_team_ids


def invitations(user: User) -> QuerySet[Invitation]:
    pending = Invitation.objects.select_related("inviter", "team")
    return pending if user.is_superuser else pending.filter(team__in=user.owned_team_ids)


def audit(user: User) -> QuerySet[Event]:
    """What the user has done, and what anyone has done to the user's hosts."""
    deeds = Event.objects.exclude(actor_name="")
    return deeds if user.is_superuser else deeds.filter(Q(actor=user) | Q(host__in=owned_hosts(user)))


def datasets(user: User) -> QuerySet[Dataset]:
    return Dataset.objects.filter(Q(user=user) | Q(team__in=user.teams.all())).select_related("user", "team", "upload")


def attempts(user: User) -> QuerySet[Reservation]:
    """For the accounts of use: the user's own, those on the user's hosts, and those of the teams that the user owns."""
    started = Reservation.objects.exclude(started_at=None)
    theirs = Q(user=user) | Q(host__in=owned_hosts(user)) | Q(team__in=user.owned_team_ids)
    return started if user.is_superuser else started.filter(theirs)
