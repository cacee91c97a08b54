"""What a worker does about waiting tasks before it plans."""

from reservations.models import Reservation, Task
from reservations.services.tasks import arrays, cancelling, pipelines


def advance() -> None:
    pipelines.advance()
    arrays.advance()  # which ends a cancelled array's pending tasks, before places come free for them
    for array in arrays.open_arrays().filter(cancel_requested=True).select_related("user"):
        placed = Task.objects.filter(parent=array, cancel_requested=False, reservation__stage__in=Reservation.OCCUPYING)
        cancelling.cancel_all(array.user, placed)
