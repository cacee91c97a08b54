"""Moving pipelines and arrays on, which a worker does before each planning pass."""

from reservations.models import Reservation, Task
from reservations.services.tasks import arrays, cancelling, pipelines


def advance() -> None:
    """Hand the planner the waiting tasks whose turn has come, and end those that will never run."""
    pipelines.advance()
    if arrays.open_arrays().exists():
        # This cancels the pending parts of a cancelled array. It comes first, or they would get the places freed below.
        arrays.advance()
        _cancel_booked_parts_of_cancelled_arrays()


def _cancel_booked_parts_of_cancelled_arrays() -> None:
    for array in arrays.open_arrays().filter(cancel_requested=True).select_related("user"):
        booked_parts = Task.objects.filter(
            parent=array, cancel_requested=False, reservation__stage__in=Reservation.OCCUPYING
        )
        cancelling.cancel_all(array.user, booked_parts)
