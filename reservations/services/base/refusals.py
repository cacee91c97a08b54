"""Why a task gets no place."""

from dataclasses import dataclass
from typing import Self

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import Message


@dataclass(frozen=True)
class Refusal:
    """The reason why the scheduler, a quota or the rules for standby tasks give a task no place."""

    reason: Reason
    message: Message
    permanent: bool = False
    """Neither waiting nor more lent time would help."""

    @classmethod
    def from_scheduler(cls, refusal: scheduler.Refusal) -> Self:
        return cls(refusal.reason, Message.from_text(refusal.message), refusal.permanent)
