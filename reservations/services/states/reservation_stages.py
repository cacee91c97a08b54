"""The one way in which a reservation changes stage."""

from reservations.models import Reservation

Stage = Reservation.Stage

# A planned reservation that is not granted is deleted, so it has no stage for that.
TRANSITIONS: dict[str, set[Stage]] = {
    Stage.PLANNED: {Stage.GRANTED},
    Stage.GRANTED: {Stage.ENDED},
    Stage.ENDED: {Stage.CLOSED},
    Stage.CLOSED: set(),
}


def move(locked_reservation: Reservation, stage: Stage) -> None:
    """Save the reservation in `stage`."""
    reservation = locked_reservation
    if stage not in TRANSITIONS[reservation.stage]:
        raise RuntimeError(f"Reservation {reservation.pk} cannot go from {reservation.stage} to {stage}.")
    reservation.stage = stage
    reservation.save()
