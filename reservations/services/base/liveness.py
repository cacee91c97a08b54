"""Signs of life from the parts of the service."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from reservations.models import Pulse

WEB, SWEEP, PLANNER, TRAINING, IMPORT = "web", "sweep", "planner", "training", "import"
PERIOD_SECONDS = 2
_BREAK = timedelta(seconds=10)


def beat(name: str) -> None:
    now = timezone.now()
    if not Pulse.objects.filter(name=name, at__gte=now - _BREAK).update(at=now):
        Pulse.objects.update_or_create(name=name, defaults={"at": now, "since": now})


def alive(name: str) -> Pulse | None:
    return Pulse.objects.filter(name=name, at__gte=timezone.now() - _BREAK).first()


def last(name: str) -> datetime | None:
    return Pulse.objects.filter(name=name).values_list("at", flat=True).first()


@transaction.atomic
def take(name: str) -> bool:
    """Become the only one who does this work, for as long as one goes on beating."""
    now = timezone.now()
    pulse, created = Pulse.objects.select_for_update().get_or_create(name=name, defaults={"at": now, "since": now})
    if not created and now - pulse.at <= _BREAK:
        return False
    beat(name)
    return True


def give_back(name: str) -> None:
    Pulse.objects.filter(name=name).delete()
