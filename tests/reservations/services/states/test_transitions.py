"""A task or a reservation that is moved against its table of transitions is refused, and stays as it was."""

import pytest

from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Reservation, State, Task
from reservations.services.states import reservation_stages, task_states


@pytest.mark.parametrize("stage", [Reservation.Stage.PLANNED, Reservation.Stage.ENDED, Reservation.Stage.CLOSED])
def test_a_planned_reservation_can_only_be_granted(lab, bo, stage):
    bo.book()
    with pytest.raises(RuntimeError, match=f"cannot go from planned to {stage}"):
        reservation_stages.move(Reservation.objects.get(), stage)
    assert Reservation.objects.get().stage == Reservation.Stage.PLANNED


def test_a_task_cannot_complete_without_having_run(lab, bo):
    bo.book()
    with pytest.raises(RuntimeError, match="cannot go from scheduled to completed"):
        task_states.move(Task.objects.get(), State.COMPLETED, Reason.EXITED, TaskMessage.FINISHED())
    assert Task.objects.get().state == State.SCHEDULED
