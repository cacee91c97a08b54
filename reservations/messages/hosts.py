"""What a host's events say to its owners."""

from reservations.messages.wording import MessageCode


class HostMessage(MessageCode):
    # What its owners do
    HOST_ADDED = "Added."
    HOST_REMOVED = "Removed."
    SETTINGS_CHANGED = "Changed its settings: {changes}."
    JOIN_TOKEN_MADE = "A new join token was made."
    OWNER_LEFT = "Withdrawn, because the account of its owner {owner} was closed."
    OWNER_BACK = "No longer withdrawn, because the account of its owner {owner} is open again."
    WINDOW_ADDED = "Added ({kind}): {window}"
    WINDOW_CHANGED = "Changed to: {window}"
    WINDOW_DELETED = "Deleted ({kind}): {window}"
    RECLAIMED = "Took back {gpus:count GPU} ({mode})."
    RECLAIMED_ON_HOST = "Taken back on the host itself ({mode})."
    RECLAIM_UNDONE = "Lent again, as its windows say."
    PAUSED_TASK_ENDED = "Ended the paused task {task}."
    RECLAIM_CONFIRMED = "The host confirms that the reclaimed GPUs are free."

    # Its windows
    WINDOW_SET_ASIDE = "Window {window} cannot be read, so it lends nothing. {cause} Delete it, and add it again."
    BLACKOUT_UNREADABLE = (
        "Blackout {window} cannot be read, so its GPUs are not lent at any time. {cause} Delete it, and add it again."
    )

    # Its agent
    SECOND_AGENT = (
        "A second agent, on {hostname}, uses this host's identity and is refused. That happens when a machine is "
        "cloned with the agent's state folder. Delete that folder on the copy, and add the copy as a host of its own."
    )
    AGENT_JOINED = "Its agent joined."
    AGENT_ONLINE = "Online."
    AGENT_SILENT = "Its agent has stopped answering."
    DISK_FULL = "The disk with the agent's state folder has only {free_mib:,} MiB left."
    CANNOT_PAUSE = "Memory is set aside for paused tasks, but none can be paused. {cause}"
    TASK_MOVED_AWAY = "Task {task} was moved. {cause}"
    SUPERVISOR_CRASHED = (
        "The supervisor of task {task} crashed. Upgrading the agent may mend that. If not, report it with this "
        "traceback and the output of `sudo gputide agent check --full`.\n\n{traceback}"
    )

    # Its GPUs
    GPU_WITHDRAWN = "GPU {index} ({uuid}) is not lent. {fault}"
    GPU_MISSING = "GPU {index} ({uuid}) is no longer reported."
    GPU_IN_USE_IN_LENT_TIME = "GPU {index} was in use in lent time, so task {task} was moved."
    GPU_NOT_SHOWN_IDLE_IN_LENT_TIME = (
        "GPU {index} could not be shown to be idle in lent time, so task {task} was moved."
    )

    # Holds. The holder is told these too.
    PROCESS_ON_HELD_GPU = "A process of {account} is on GPU {index}, which {holder} holds."
    OVERSTAY_ENDED = "A process of {account} was still on a GPU when its hold ended. It has been ended."
    OVERSTAY_LEFT_ALONE = (
        "A process of {account} was still on a GPU when its hold ended. The card is not lent until it has gone."
    )
