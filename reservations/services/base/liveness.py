"""Signs of life from the parts of the service. Each part renews its `Pulse` row for as long as it is at work."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from reservations.models import Pulse

# These are the parts that have a pulse.
WEB = "web"
SWEEP = "sweep"
PLANNER = "planner"
TRAINING = "training"
IMPORT = "import"

PERIOD_SECONDS = 2
# A part that has been silent for longer than this counts as having stopped.
_MAX_SILENCE = timedelta(seconds=10)


def renew_pulse(part: str) -> None:
    """Record that a part is at work now. If it had stopped, its time without a break starts again."""
    now = timezone.now()
    was_alive = Pulse.objects.filter(name=part, at__gte=now - _MAX_SILENCE).update(at=now)
    if not was_alive:
        Pulse.objects.update_or_create(name=part, defaults={"at": now, "since": now})


def find_live_pulse(part: str) -> Pulse | None:
    """Return a part's pulse, or None if the part has stopped."""
    return Pulse.objects.filter(name=part, at__gte=timezone.now() - _MAX_SILENCE).first()


def last_pulse_at(part: str) -> datetime | None:
    """Return when a part was last at work."""
    return Pulse.objects.filter(name=part).values_list("at", flat=True).first()


@transaction.atomic
def try_to_take_part(part: str) -> bool:
    """Try to become the only process that does this part's work, for as long as the caller renews its pulse."""
    now = timezone.now()
    pulse, created = Pulse.objects.select_for_update().get_or_create(name=part, defaults={"at": now, "since": now})
    if not created and now - pulse.at <= _MAX_SILENCE:
        return False
    renew_pulse(part)
    return True


def give_up_part(part: str) -> None:
    """Let another process take over this part's work at once."""
    Pulse.objects.filter(name=part).delete()
