"""The ways in which a task loses its GPUs through no fault of its own."""

from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Host

_MESSAGES = {
    Reason.RECLAIMED: TaskMessage.OWNER_RECLAIMED,
    Reason.WINDOW_WITHDRAWN: TaskMessage.OWNER_WITHDREW_TIME,
    Reason.GPU_FAULT: TaskMessage.GPU_FAILED,
    Reason.HOST_LOST: TaskMessage.HOST_LOST,
    Reason.HOST_FAULT: TaskMessage.AGENT_CRASHED,
    Reason.NO_LONGER_LENT: TaskMessage.HOST_NO_LONGER_LENDS,
    Reason.MADE_WAY: TaskMessage.PLACE_NEEDED,
}
LOST_CAPACITY = frozenset(_MESSAGES)


def explain(reason: Reason, host: Host) -> Message:
    return _MESSAGES[reason](host=host.name)
