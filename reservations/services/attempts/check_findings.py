"""Telling a borrower what a check has measured."""

from gputide.core.units import MINUTE, describe_duration
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, Trial


def describe(reservation: Reservation, trial: Trial | None) -> Message:
    """Say what a check that has passed has measured, or why it has measured nothing."""
    if reservation.task.resources.is_stand_in:
        return TaskMessage.TRIAL_HAD_STAND_IN()
    if trial is None:
        return TaskMessage.TRIAL_HAD_NO_PACE()
    if trial.is_whole:
        return TaskMessage.TRIAL_WHOLE()
    if trial.total_steps and trial.seconds_per_step:
        pace = _describe_pace(trial.seconds_per_step)
        loop = TaskMessage.TRIAL_PACE(startup_seconds=trial.startup_seconds, total=trial.total_steps, pace=pace)
    else:
        loop = TaskMessage.TRIAL_SHARE(startup_seconds=trial.startup_seconds, share=reservation.progress_done or 0)
    return Message.join(loop, TaskMessage.TRIAL_LENGTH(seconds=trial.run_seconds))


def _describe_pace(seconds_per_step: float) -> str:
    if seconds_per_step < 1:
        return f"{1 / seconds_per_step:,.1f} a second"
    if seconds_per_step < MINUTE:
        return f"{seconds_per_step:.1f} seconds each"
    return f"{describe_duration(seconds_per_step)} each"
