"""What a worker does about waiting tasks before it plans."""

from reservations.models import Reservation, Task
from reservations.services import arrays, pipelines, tasks


def advance() -> None:
    pipelines.advance()
    for array in arrays.open_arrays().filter(cancel_requested=True).select_related("user"):
        placed = Task.objects.filter(parent=array, cancel_requested=False, reservation__stage__in=Reservation.HOLDING)
        tasks.cancel_all(array.user, placed)
    arrays.advance()
