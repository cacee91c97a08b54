"""Searching and listing hosts and their GPUs. Callers pass the hosts that the user may see, from `access`."""

from collections.abc import Sequence

from django.db.models import Q, QuerySet

from gputide.core.gpus import REPORTED_SHARE
from reservations.models import Gpu, Host, UnixAccount, User
from reservations.services.base import text_search


def with_windows(hosts: QuerySet[Host]) -> QuerySet[Host]:
    """Sort hosts by name, and load their windows too, which are needed to work out their lent time."""
    return hosts.prefetch_related("windows").order_by("name")


def load_with_windows(hosts: QuerySet[Host], host_id: str) -> Host:
    return with_windows(hosts).get(pk=host_id)


def search_by_name(hosts: QuerySet[Host], part_of_name: str) -> QuerySet[Host]:
    return hosts.filter(text_search.containing("name", part_of_name))


def host_ids(hosts: QuerySet[Host]) -> set[str]:
    return set(hosts.values_list("pk", flat=True))


def ids_and_names(hosts: QuerySet[Host]) -> list[tuple[str, str]]:
    return list(hosts.order_by("name").values_list("pk", "name"))


def with_problems(hosts: QuerySet[Host]) -> QuerySet[Host]:
    """Select the hosts that are offline or withdrawn, report a problem, have a full disk or have a broken GPU.

    Only their GPUs are loaded with them.
    """
    is_offline = Q(online=False, seen_at__isnull=False)
    broken_gpus = Gpu.objects.filter(status__in=[Gpu.Status.WITHDRAWN, Gpu.Status.MISSING])
    has_problem = is_offline | ~Q(problem="") | Q(is_disk_full=True) | Q(pk__in=broken_gpus.values("host"))
    is_withdrawn = Q(owner__is_active=False)
    return hosts.filter(has_problem | is_withdrawn).prefetch_related(None).prefetch_related("gpus")


def may_hold_any(user: User, hosts: QuerySet[Host]) -> bool:
    """Say whether one of the hosts allows holds, and has an account for the user."""
    return UnixAccount.objects.filter(user=user, host__in=hosts.filter(holds=True)).exists()


def all_gpus(hosts: QuerySet[Host]) -> QuerySet[Gpu]:
    return Gpu.objects.filter(host__in=hosts)


def present_gpus(hosts: QuerySet[Host]) -> QuerySet[Gpu]:
    return all_gpus(hosts).exclude(status=Gpu.Status.MISSING)


def search_gpus(gpus: QuerySet[Gpu], *, model: str | None, min_memory_mib: int | None) -> QuerySet[Gpu]:
    if model:
        gpus = gpus.filter(model=model)
    if min_memory_mib:
        gpus = gpus.filter(memory_mib__gte=min_memory_mib * REPORTED_SHARE)
    return gpus


def gpu_models(gpus: QuerySet[Gpu]) -> list[str]:
    return list(gpus.order_by("model").values_list("model", flat=True).distinct())


def having_any_gpu(hosts: QuerySet[Host], gpus: QuerySet[Gpu]) -> QuerySet[Host]:
    return hosts.filter(pk__in=gpus.values("host"))


def gpu_ids_on_hosts(gpus: QuerySet[Gpu], hosts: Sequence[Host]) -> set[int]:
    return set(gpus.filter(host__in=hosts).values_list("pk", flat=True))
