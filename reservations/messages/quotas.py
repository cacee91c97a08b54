"""Which quota is in a task's way, and when that changes."""

from reservations.messages.wording import MessageCode


class QuotaMessage(MessageCode):
    # Whose quota it is. One of these is the `whose` of each rule.
    YOUR_QUOTA = "Your quota"
    TEAM_QUOTA = "The quota of the team {team}"

    # The rules
    GPUS_AT_ONCE = "{whose} is {gpus:count GPU} at once."
    GPUS_AT_ONCE_UNLESS_IDLE = (
        "{whose} is {gpus:count GPU} at once, apart from GPUs that are idle at the time of booking."
    )
    WEEKLY = "{whose} is {gpu_seconds:gpu_hours} a week."
    WEEKLY_USED_UP = "{whose} is {gpu_seconds:gpu_hours} a week, and this does not fit in what is left."
    IN_ADVANCE = "{whose} is {gpu_seconds:gpu_hours} booked in advance."
    LONGEST_TASK = "{whose} is {seconds:duration} for one task."
    GRACE_COUNTS = "{seconds:duration} of its grace count as time."

    # When a rule stops being in the way
    LIFTS = "That lifts {when}."
    LIFTS_AT = "That lifts {at:time}."
    LIFTS_BY = "That lifts {when}, by {at:time}."
    AS_TASKS_END = "as other tasks end"
    AS_TASKS_START = "as other tasks start"
    WHEN_IT_STARTS_AT_ONCE = "when it can start at once"
    ASK_FOR_LESS = "Ask for less."
    NEVER_LIFTS = "Waiting does not lift that: ask for less, or ask an admin."

    # Storage
    STORAGE_TOO_SMALL = "{whose} is {most_bytes:bytes} of storage, and this alone is {more_bytes:bytes}. Ask an admin."
    STORAGE_FULL = "{whose} is {most_bytes:bytes} of storage. {used_bytes:bytes} is used."
    STORAGE_WOULD_OVERFLOW = (
        "{whose} is {most_bytes:bytes} of storage. {used_bytes:bytes} is used, and this is {more_bytes:bytes} more."
    )
    LIFTS_BY_DELETING = "That lifts as you delete files with `gputide rm` and `gputide data rm`."
    LIFTS_BY_DELETING_OR_EXPIRY = (
        "That lifts as you delete files with `gputide rm` and `gputide data rm`, or as tasks' files expire, from "
        "{expiry:time}."
    )
