"""The titles of notices, and what their bodies add to a task's or a host's own message."""

from reservations.messages.wording import MessageCode


class NoticeMessage(MessageCode):
    # Titles about a task. The noun is Task, Hold or Array.
    TITLE_STARTED = "{noun} {task} has started: {name}"
    TITLE_STOPPING = "{noun} {task} is about to be stopped: {name}"
    TITLE_GOES_ON = "{noun} {task} goes on after all: {name}"
    TITLE_MOVED = "{noun} {task} has been moved: {name}"
    TITLE_PAUSED = "{noun} {task} is paused: {name}"
    TITLE_PAUSING = "{noun} {task} is about to be paused: {name}"
    TITLE_PAUSE_LOST = "{noun} {task} has lost its paused work: {name}"
    TITLE_UNUSED = "{noun} {task} is not using its GPU: {name}"
    TITLE_CONFLICT = "{noun} {task} has a process on its GPUs out of turn: {name}"
    TITLE_COMPLETED = "{noun} {task} has finished: {name}"
    TITLE_FAILED = "{noun} {task} has failed: {name}"
    TITLE_CANCELLED = "{noun} {task} was cancelled: {name}"
    TITLE_TIMEOUT = "{noun} {task} ran out of time: {name}"
    TITLE_PREEMPTED = "{noun} {task} has lost its GPUs: {name}"

    # Titles about a host
    TITLE_HOST_OFFLINE = "{host} is offline"
    TITLE_GPU_MISSING = "{host} has lost a GPU"
    TITLE_GPU_WITHDRAWN = "{host} has a GPU that is not lent"
    TITLE_DISK_FULL = "{host} has a full disk"
    TITLE_HOST_PROBLEM = "{host} has a problem"
    TITLE_AGENT_CRASHED = "{host} has had a crash in its agent"
    TITLE_GPU_OUT_OF_TURN = "{host} has a GPU in use out of turn"

    # Bodies
    RESERVED_UNTIL = "{news} Reserved until {end:time}."
    WITH_LOGIN = "{news}\n\n{login}"
    WITH_LAST_LINES = "{news}\n\nIts last lines:\n{lines}"
    BEING_BOOKED_AGAIN = "{cause} It is being booked again."
    KEEPS_ITS_TIME = "{cause} It keeps its time. {booking}"
    STOPPED_EARLY_AT = "{cause} It is stopped {stop:time}."
    PAUSED_EARLY_BY = "{cause} It is paused by {stop:time}, or stopped if its host has no room for that."
    TIME_ENDS = "Its time ends {end:time}. {advice}"
    AT_TIME_LIMIT = "That is its time limit."
    AT_EXTENDABLE_TIME_LIMIT = "That is its time limit. Ask for more with `gputide extend {task} 1h`."
    CANNOT_RUN_ON = "The time after that is not free, so it cannot run on."
    PAUSED_IF_THERE_IS_ROOM = "It cannot run on. It is paused if its host has room for that, or else starts again."
