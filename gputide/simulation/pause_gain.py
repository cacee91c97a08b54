"""Telling an owner what setting memory aside for paused tasks gains."""

from collections.abc import Sequence
from dataclasses import replace

from gputide.core.history.runs import Run
from gputide.core.units import counted
from gputide.simulation.replay import Replay, replay
from gputide.simulation.site import Progress

_PAUSING_POLICY = "default"


def describe(runs: Sequence[Run], replays: Sequence[Replay], progress: Progress) -> str:
    """Compare the first of the lent hours with and without room for paused tasks.

    Whichever of the two is not among `replays` is run now. Return no text if they are all of other policies.
    """
    of_default_policy = [result for result in replays if result.policy == _PAUSING_POLICY]
    if not of_default_policy:
        return ""
    scene = of_default_policy[0].scene
    by_room = {
        result.scene.keep_paused: result for result in of_default_policy if result.scene.windows == scene.windows
    }
    was_asked_for = max(by_room) > 0
    room = max(by_room) or max(scene.gpus_by_host)
    for needed_room in (0, room):
        if needed_room not in by_room:
            by_room[needed_room] = replay(runs, replace(scene, keep_paused=needed_room), _PAUSING_POLICY, progress)

    subject = f"Setting memory aside for {counted(room, 'paused task')} on each host"
    if any(result.scene.windows != scene.windows for result in replays):
        subject += f", lent {scene.windows},"
    return f"{subject} {_describe_change(by_room[0], by_room[room], was_asked_for=was_asked_for)}."


def _describe_change(without_room: Replay, with_room: Replay, *, was_asked_for: bool) -> str:
    before = without_room.figures
    after = with_room.figures
    gained_hours = round((after["useful_gpu_hours"] or 0) - (before["useful_gpu_hours"] or 0))
    if gained_hours <= 0:
        verb = "gains" if was_asked_for else "would gain"
        return f"{verb} nothing for these tasks"
    verb = "raises" if was_asked_for else "would raise"
    hours = "1 more GPU-hour" if gained_hours == 1 else f"{gained_hours:,} more GPU-hours"
    return f"{verb} goodput from {before['goodput']:.1%} to {after['goodput']:.1%}, which is {hours} of kept work"
