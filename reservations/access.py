"""What a user may see. Views start from these querysets, so anything else is a 404."""

from django.db.models import Q, QuerySet

from reservations.models import Host, PastRun, Task, Upload, User, Window


def tasks(user: User) -> QuerySet[Task]:
    return Task.objects.filter(user=user).select_related("reservation__host")


def past_runs(user: User) -> QuerySet[PastRun]:
    """The user's own, and those on the user's hosts."""
    runs = PastRun.objects.order_by("submitted_at", "pk")
    return runs if user.is_superuser else runs.filter(Q(user=user) | Q(host__owner=user))


def uploads(user: User) -> QuerySet[Upload]:
    return Upload.objects.filter(user=user)


def hosts(user: User) -> QuerySet[Host]:
    """Every host that has joined, and the user's own that have not yet."""
    present = Host.objects.filter(removed_at=None).select_related("owner").prefetch_related("gpus", "reclaims")
    return present if user.is_superuser else present.filter(Q(owner=user) | ~Q(seen_at=None))


def managed_hosts(user: User) -> QuerySet[Host]:
    return hosts(user) if user.is_superuser else hosts(user).filter(owner=user)


def manages(user: User, host: Host) -> bool:
    return user.is_superuser or host.owner_id == user.pk


def windows(user: User) -> QuerySet[Window]:
    return Window.objects.filter(host__in=managed_hosts(user))
