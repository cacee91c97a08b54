"""The types of the API's bodies and replies.

At run time they are plain dicts, so they also hold any field that a later server adds.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NotRequired, TypedDict

Instant = datetime | str
"""A point in time, which must have a time zone. Replies always give it as ISO 8601 text."""


class Input(TypedDict):
    upload: str
    path: NotRequired[str]
    unpack: NotRequired[bool]


class Dependency(TypedDict):
    """An earlier task that a task waits for."""

    task: str
    on: NotRequired[Literal["completed", "failed", "final", "started"]]
    path: NotRequired[str | None]


class Array(TypedDict):
    indices: Sequence[int] | str
    max_running: NotRequired[int | None]


class Signal(TypedDict):
    name: str
    lead_seconds: NotRequired[int]


class TaskBody(TypedDict, total=False):
    """The fields of a task to book, except for `command`, which is a call's first argument. None means left out."""

    template: str | None
    hold: bool | None
    name: str | None
    team: str | None
    notify: Sequence[str] | None
    inputs: Sequence[Input] | None
    datasets: Sequence[str] | None
    env: Mapping[str, str | None] | None
    secrets: Mapping[str, str | None] | None
    slurm: Mapping[str, str | int] | None
    network: bool | None
    install: bool | None
    install_from: str | None
    python: str | None
    project: Mapping[str, object] | None
    models: Sequence[str] | None
    setup: str | None
    image: str | None
    check: bool | None
    check_seconds: int | None
    interactive: bool | None
    gpus: int | None
    gpu_model: str | None
    min_gpu_memory_mib: int | None
    gpu_share_mib: int | None
    cpus: int | None
    memory_mib: int | None
    all_memory: bool | None
    right_size: bool | None
    host: str | None
    time_seconds: int | None
    max_time_seconds: int | None
    risk: float | None
    workload: str | None
    project_name: str | None
    variant: str | None
    work_units: float | None
    params: Mapping[str, float | str | bool | None] | None
    start_at: Instant | None
    end_at: Instant | None
    not_before: Instant | None
    latest_start: Instant | None
    deadline: Instant | None
    standby: bool | None
    after: Sequence[Dependency] | None
    array: Array | None
    grace_seconds: int | None
    requeue: bool | None
    pause: bool | None
    signal: Signal | None
    resumable: bool | None
    resume_args: Sequence[str] | None


class Prediction(TypedDict):
    expected_seconds: float | None
    reserved_seconds: int
    basis: str
    runs: int
    chance: float | None
    coefficient: float | None


class Progress(TypedDict):
    done: float
    total: float


class HoldLogin(TypedDict):
    """How the borrower of a hold reaches its GPUs."""

    ssh: str
    cuda_visible_devices: str
    jupyter: str


class ArrayState(TypedDict):
    size: int
    max_running: int | None
    counts: dict[str, int]


class Size(TypedDict):
    cpus: int
    memory_mib: int | None


class Task(TypedDict):
    id: str
    name: str
    command: list[str]
    template: str
    team: str | None
    shared_by: str | None
    created_at: str
    state: str
    final: bool
    reason: str
    message: str
    exit_code: int | None
    attempt: int
    host: str | None
    host_name: str | None
    isolation: str | None
    gpu_kind: str | None
    gpu_uuids: list[str] | None
    gpus: int
    gpu_share_mib: int | None
    cpus: int
    memory_mib: int | None
    reserved_memory_mib: int | None
    peak_memory_mib: int | None
    cpus_used: float | None
    untrimmed: Size | None
    network: bool
    install: bool
    models: list[str]
    setup: str
    image: str
    check: bool
    promised_start: str | None
    planned_start: str | None
    reserved_until: str | None
    started_at: str | None
    expected_end: str | None
    ended_at: str | None
    prediction: Prediction | None
    progress: Progress | None
    time_seconds: int | None
    max_time_seconds: int | None
    saved_seconds: int
    start_at: str | None
    end_at: str | None
    not_before: str | None
    latest_start: str | None
    deadline: str | None
    standby: bool
    workload: str
    variant: str
    work_units: float | None
    params: dict[str, float | str]
    grace_seconds: int
    requeue: bool
    signal: Signal | None
    resumable: bool
    pause: bool
    resume_args: list[str]
    hold: bool
    interactive: bool
    login: HoldLogin | None
    array: ArrayState | None
    parent: str | None
    array_index: int | None
    files_kept_until: str | None
    files_deleted_at: str | None


class Piece(TypedDict):
    """One of the intervals in which a resumable task would run."""

    host: str
    host_name: str
    start: str
    end: str


class Offer(TypedDict):
    """Where and when a task could run."""

    host: str | None
    host_name: str | None
    host_owner: str | None
    isolation: str | None
    gpu_kind: str | None
    network: bool | None
    planned_start: str | None
    promised_start: str | None
    expected_end: str | None
    reserved_until: str | None
    prediction: Prediction | None
    pieces: list[Piece]


class SuggestedSize(Size):
    """Fewer CPUs or less memory, with which the task would be as fast."""

    planned_start: str | None
    message: str


class Suggestion(TypedDict):
    """Changes to the fields of a task that does not fit, with which it would."""

    changes: dict[str, int | bool | None]
    description: str
    warning: str
    offer: Offer


class Quote(Offer):
    fits: bool
    runnable: bool
    reason: str
    message: str
    notes: list[str]
    transfer_seconds: int
    alternatives: list[Offer]
    suggestions: list[Suggestion]
    right_size: SuggestedSize | None


class Upload(TypedDict):
    id: str
    sha256: str
    size_bytes: int
    received_bytes: int
    is_folder: bool


class Dataset(TypedDict):
    id: str
    name: str
    team: str | None
    user: str
    size_bytes: int
    created_at: str
