"""Why a task is in its state, as a code for programs."""

from enum import StrEnum


class Reason(StrEnum):
    """The values are stored with tasks and are part of the API, so one may be added but none may change."""

    # It waits for its turn.
    SUBMITTED = "submitted"
    DEPENDENCY = "dependency"
    ARRAY = "array"

    # No host could ever run it. Each names the need that no host meets.
    NO_HOSTS = "no_hosts"
    NOT_ALLOWED = "not_allowed"
    GPU_MODEL = "gpu_model"
    GPU_MEMORY = "gpu_memory"
    GPU_COUNT = "gpu_count"
    CPUS = "cpus"
    MEMORY = "memory"
    NETWORK = "network"
    INSTALL = "install"
    DATA_PATH = "data_path"
    CHECK = "check"
    SHARE = "share"
    REGISTRY = "registry"
    HOLD = "hold"
    UPGRADE = "upgrade"
    PYTHON = "python"
    PACKAGE_SOURCE = "package_source"
    CONDA = "conda"
    SESSIONS = "sessions"

    # It has no place yet.
    BEYOND_HORIZON = "beyond_horizon"
    FAIR_SHARE = "fair_share"
    PROMISED_LATE = "promised_late"
    FULLY_BOOKED = "fully_booked"
    SLOT_TAKEN = "slot_taken"
    NO_LENT_TIME = "no_lent_time"
    NOT_LENT = "not_lent"
    STARTS_TOO_LATE = "starts_too_late"
    TOO_FEW_LENT = "too_few_lent"
    TOO_LONG = "too_long"
    STANDBY_WAITING = "standby_waiting"
    STANDBY_NO_ROOM = "standby_no_room"

    # A quota is in its way.
    QUOTA_GPUS = "quota_gpus"
    QUOTA_WEEKLY = "quota_weekly"
    QUOTA_ADVANCE = "quota_advance"
    QUOTA_LONGEST = "quota_longest"

    # Only a quote has these.
    FITS = "fits"
    STANDBY = "standby"

    # It is on its way.
    BOOKED = "booked"
    GRANTED = "granted"
    STARTED = "started"
    RUNNING = "running"
    ON_TIME = "on_time"
    RUNNING_LATE = "running_late"
    STARTED_OVER = "started_over"
    GPU_UNUSED = "gpu_unused"
    PAUSED = "paused"
    CANCELLING = "cancelling"
    ENDED = "ended"

    # It has lost its place, or has been stopped early.
    RECLAIMED = "reclaimed"
    WINDOW_WITHDRAWN = "window_withdrawn"
    OFFER_REDUCED = "offer_reduced"
    NO_LONGER_LENT = "no_longer_lent"
    MADE_WAY = "made_way"
    GPU_BUSY = "gpu_busy"
    GPU_FAULT = "gpu_fault"
    HOST_CHANGED = "host_changed"
    HOST_OFFLINE = "host_offline"
    HOST_LOST = "host_lost"
    HOST_FAULT = "host_fault"
    LATE_START = "late_start"
    PAUSE_LOST = "pause_lost"

    # How an attempt ended.
    EXITED = "exited"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    OUT_OF_MEMORY = "out_of_memory"
    TRIMMED_TOO_FAR = "trimmed_too_far"
    OUT_OF_DISK = "out_of_disk"
    SHARE_EXCEEDED = "share_exceeded"
    TIME_LIMIT = "time_limit"
    DEADLINE = "deadline"
    OUTRAN_PREDICTION = "outran_prediction"
    PIECE_OVER = "piece_over"
    NOTHING_SAVED = "nothing_saved"
    CHECK_PASSED = "check_passed"
    HOLD_OVER = "hold_over"
    NO_SHOW = "no_show"
    IDLE = "idle"
    SESSION_OVER = "session_over"

    # Other ways in which a task ends.
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    LAUNCH_FAILED = "launch_failed"
    KEY_CHANGED = "key_changed"
    DEPENDENCY_FAILED = "dependency_failed"
    ARRAY_COMPLETED = "array_completed"
    ARRAY_FAILED = "array_failed"


QUOTA_REASONS = frozenset({Reason.QUOTA_GPUS, Reason.QUOTA_WEEKLY, Reason.QUOTA_ADVANCE, Reason.QUOTA_LONGEST})
