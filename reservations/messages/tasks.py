"""What a task's state and events say to its borrower."""

from reservations.messages.wording import MessageCode


class TaskMessage(MessageCode):
    # Waiting
    SUBMITTED = "Submitted."
    WAITING_FOR_PLANNER = "Waiting for the planner."
    WAITING_FOR_TASKS = "Waiting for {tasks}."
    WAITING_FOR_MANY_TASKS = "Waiting for {tasks} and {more} more."
    DEPENDENCIES_MET = "The tasks before it allow it to run. Waiting for the planner."
    WAITING_IN_ARRAY = "Waiting for its turn in the array."
    WAITING_FOR_EARLIEST_START = "Waiting for its earliest start."

    # Standby
    STANDBY_TERMS = (
        "A standby task gets no promise, costs no quota, and is stopped whenever a guaranteed task needs its place."
    )
    STANDBY_WOULD_START = "It would start now, on {gpu_kind}."
    STANDBY_NO_GAP = "Waiting for idle lent time that is long enough."
    STANDBY_NO_ROOM = "GPUs are idle, but they are kept for the guaranteed work that is expected this hour."
    STANDBY_NO_FORECAST = (
        "Demand has not been forecast for this hour, so it waits for a host on which no guaranteed task is running or"
        " booked."
    )
    STANDBY_SHORT_HISTORY = (
        "The site has too little history to forecast demand, so it waits for a host on which no guaranteed task is "
        "running or booked."
    )
    STANDBY_FORECAST_BREACHED = (
        "Demand has passed its forecast too often lately, so it waits for a host on which no guaranteed task is "
        "running or booked."
    )

    # Booked
    BOOKED = "Booked on {host}, with {gpus} \N{MULTIPLICATION SIGN} {gpu_kind}."
    BOOKED_SHARE = "Booked on {host}, with a cooperative share of {share_mib:mib} of one {gpu_kind}."
    BOOKED_WITHOUT_GPU = "Booked on {host}, with {gpu_kind}."
    NOT_SANDBOXED = "Tasks are not sandboxed there."
    BOOKED_IN_PIECES = "If it has not finished by the end of that time, it is paused and goes on later."
    ON_STANDBY = "It is on standby."
    PROMISE_BROKEN = "The start promised for {promised_start:time} cannot be kept. {cause}"
    STARTED_LATE = "{host} started it {late_seconds:.1f} s later than promised."

    # What a booked task waits for
    WAITS_FOR_OWN_TIME = "It waits for the time that you chose."
    WAITS_FOR_LENT_TIME = "It waits for lent time, which begins on {host} {start:time}."
    WAITS_FOR_RECLAIM = "The owner of {host} keeps its GPUs until {start:time}."
    BEHIND_TASKS = "Ahead of it on its GPUs: {count:count booking} ({own_count} of yours), reserved until {end:time}."
    WAITS_FOR_CPUS_OR_MEMORY = "Until then, other tasks have the CPUs or the memory that it needs on {host}."
    WAITS_FOR_DATA = "Its data sets are on their way to {host}."
    WAITS_FOR_QUOTA_OR_GAP = (
        "No earlier time has room for it, on a host and in your quotas. It moves up if some comes free."
    )

    # Why it lost its place, or was stopped
    OWNER_RECLAIMED = "The owner of {host} took its GPUs back."
    OWNER_WITHDREW_TIME = "The owner of {host} withdrew lent time."
    OWNER_CHANGED_OFFER = "The owner of {host} has changed what it offers, or to whom."
    GPU_FAILED = "A GPU of {host} failed, or is no longer fit to lend."
    GPU_IN_USE = "A GPU of {host} was in use when the task was due."
    GPU_NOT_SHOWN_IDLE = "A GPU of {host} could not be shown to be idle when the task was due."
    HOST_LOST = "{host} stopped answering, or lost the task in a restart."
    HOST_WENT_OFFLINE = "{host} went offline."
    HOST_CHANGED = "{host} no longer has what the task needs."
    HOST_NOT_LENT_TO_USER = "{host} is no longer lent to you."
    HOST_NO_LONGER_LENDS = "{host} no longer lends what this standby task uses."
    HOST_DID_NOT_START = (
        "{host} did not start it in time, after a slow transfer, installation or test of CUDA, or an outage."
    )
    AGENT_CRASHED = "The agent on {host} crashed. That is the host's fault, and costs you no restart."
    PLACE_NEEDED = "A guaranteed task needs its place on {host}."

    # Running
    STARTING = "Starting on {host}."
    GOING_ON = "Going on from its pause on {host}."
    RUNNING = "Running on {host}."
    HOLD_BEGUN = "Yours on {host}."
    EXTENDED = "Extended by {seconds:duration}."
    RUNS_ON = "It may run on past its reserved time, for as long as nothing is in the way."
    ON_COURSE = "Running on {host}, and now on course to finish in its time."
    TOO_SLOW = "At this pace it will be stopped {lacking_seconds:duration} before it is done."
    ASK_FOR_MINUTES = "Ask for more with `gputide extend {task} {minutes}m`."
    NO_MORE_TIME = "It cannot have more time."
    STARTED_OVER = (
        "It seems to have started over: it had reached {reached}, and is now at {progress}. A resumable task must go "
        "on from its saved files."
    )
    GPU_UNUSED = (
        "It has not used its GPU on {host} for 10 minutes, and may be computing on the CPU. Check that it chooses the"
        " GPU, and that its packages are built for CUDA."
    )
    IDLE_WHILE_OTHERS_WAIT = (
        "The task is idle while others wait for its host. It is released in {seconds:duration}, unless you use it."
    )
    STOPPING_EARLY = "{cause} The task will be stopped early."
    PAUSING_EARLY = "{cause} The task will be paused early, or stopped if its host has no room for that."
    STOP_CALLED_OFF = "The owner of {host} lends its GPUs again, so the task is not stopped early."
    COLLECTING_FILES = "It has stopped running. Collecting the log and the files."

    # Paused
    PAUSED = "Paused on {host}."
    PAUSED_UNTIL = "Paused on {host}. It goes on there {start:time}."
    PAUSED_WITHOUT_PLACE = (
        "Paused on {host}. It goes on once it can have its GPU there again. If no such time is in sight by "
        "{give_up:time}, it starts again from the beginning."
    )
    NOT_PAUSED = "It could not be paused on {host}. {cause}"
    NOT_RESTORED = "It could not be restored on {host}. {cause}"
    PAUSE_GONE = "It is no longer paused on {host}, which has restarted, or whose owner has ended it."
    PAUSE_ENDED_BY_OWNER = "The owner of {host} has ended its pause."
    PAUSED_TOO_LONG = "It has been paused on {host} for {seconds:duration}, with no time in sight to go on."
    CARD_NEVER_EMPTY = "Its GPU on {host} has not been empty enough to restore it, in many tries."
    PAUSED_TASK_HAS_ENDED = "It has ended while it was paused."
    SOONER_ELSEWHERE = "It need not wait for its GPU on {host}."
    GOES_ON_FROM_FILES = "{cause} It goes on from its saved files."
    STARTS_FROM_THE_BEGINNING = "{cause} It starts from the beginning, and its earlier pieces are not charged."

    # Cancelled
    CANCELLING = "Cancelled. Waiting for the host to stop it."
    CANCELLING_ARRAY = "Cancelled. Its tasks are being stopped."
    CANCELLED_WHILE_WAITING = "Cancelled while it waited."
    CANCELLED_WHILE_PAUSED = "Cancelled while it was paused. Its processes are ended, and its log and files are kept."
    CANCELLED_WHILE_RUNNING = "Cancelled while it ran."
    CANCELLED_WITH_ARRAY = "Its array was cancelled."

    # Ended before it could run
    LIMIT_PASSED_BEFORE_RUN = "Its {limit} passed before it could run. {cause}"
    LIMIT_PASSED_BEFORE_RESUMING = "Its {limit} passed before it could go on. {cause}"
    EXACT_TIME_TAKEN = "{cause} Nothing else is free at its exact time."
    GRANT_NOT_ON_RECORD = "It had started on {host}, but the server was restored from a backup from before that."
    NEXT_TRY = "{cause} It is tried again {at:time}."
    SECRETS_UNREADABLE = "{cause} Submit it again with its secrets."
    EARLIER_FILES_DELETED = "It was to start from the files of task {task}, which have been deleted."
    EARLIER_ENDED_OTHERWISE = "It was to run once task {task} had {wanted}, but that has ended as {state}."

    # How an attempt ended
    FINISHED = "Finished."
    EXITED = "Exited with code {exit_code}."
    ENDED_BY_SIGNAL = "Ended by signal {number} ({name})."
    OUT_OF_MEMORY = "It ran out of memory. It had {memory_mib:mib}: book more with --mem."
    OUT_OF_MEMORY_AT_PEAK = (
        "It ran out of memory, at a peak of {peak_mib:mib}. It had {memory_mib:mib}: book more with --mem."
    )
    TRIMMED_TOO_FAR = (
        "It ran out of the {memory_mib:mib} that right-sizing gave it. It runs again as asked, at no charge."
    )
    OUT_OF_DISK = "Its files grew past what {host} allows a task, or has room for."
    SHARE_EXCEEDED = "It used more than its share of the GPU's memory, {share_mib:mib}. Book more with --gpu-share."
    CHECK_PASSED = "The check passed: it was still running after {seconds:duration}."
    TRIAL_OFFERED = "A one-minute trial can measure its run time: add --check to `gputide run`."
    TRIAL_PACE = "Its start-up took {startup_seconds:duration}. It counts up to {total:,.0f}, at {pace}."
    TRIAL_SHARE = "Its start-up took {startup_seconds:duration}. It has reported {share:.1%} of a loop as done."
    TRIAL_LENGTH = "If that is its main loop, the whole run takes {seconds:duration}. Quotes now go by that."
    TRIAL_WHOLE = "Quotes for this command now go by the time that it took."
    TRIAL_HAD_STAND_IN = "Its run time was not measured, because the resources that it asks for were not free."
    TRIAL_HAD_NO_PACE = (
        "Its run time was not measured, because its output did not show how fast it gets through all of its work. "
        "It needs lines such as `Epoch 3/10` or `step 120/5000`. If those come later, raise --check-time."
    )
    STOPPED_AT_LIMIT = "Stopped at its time limit of {seconds:duration}."
    STOPPED_AT_DEADLINE = "Stopped at its deadline."
    STOPPED_NEAR_DEADLINE = "Stopped after {seconds:duration}, too near its deadline to start again."
    OUTRAN_PREDICTION = (
        "Stopped after {seconds:duration}: it outlasted its prediction, and the time after it was not free."
    )
    PIECE_OVER = "Its piece of {seconds:duration} is over and its files are saved. It goes on in the next free time."
    PIECE_SAVED_NOTHING = "Its piece of {seconds:duration} is over, and it saved no file to go on from."
    STARTED_TOO_OFTEN = "{cause} It has been started {attempts} times."
    CRASHED_TOO_OFTEN = "{cause} It has happened {crashes} times, so the task has ended."
    SESSION_OVER = "You have ended it."
    RELEASED_AS_IDLE = "It sat idle while other tasks waited, so it was released. Its files are kept."
    HOLD_OVER = "Its time is over."
    HOLD_GIVEN_BACK = "Its GPUs were given back early."
    HOLD_NOT_USED = "Nobody had come after {seconds:duration}, so its GPUs were released."

    # Other
    ARRAY_SUMMARY = "Of {size:,}: {counts}."
    FILES_DELETED = "Its files, log and secrets were deleted."
    SNAPSHOT_HAS_NO_ROOM = "Its files cannot be saved while it runs. {cause}."
    SESSION_WITH_TOKEN = 'A session was opened with the token "{token}".'
    SESSION_IN_BROWSER = "A terminal was opened in a browser."
    SHARED = "Its log and results were shared with {reader}."
    UNSHARED = "Its log and results are no longer shared with {reader}."
    GENERATED_FOR_DEMO = "Generated for the demo. It never ran."
