"""What agents and the server say to each other under /agent/v1/.

Both sides ignore fields that they do not know, so a field added later needs a default. Instants are Unix seconds on
the server's clock.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gputide.core import bundles
from gputide.core.host_patterns import MAX_PATTERNS
from gputide.core.manifests import Sha256
from gputide.core.paths import NAME
from gputide.core.projects.needs import ProjectOffer

MODEL_HUB = "https://huggingface.co"
HUB_NAME = r"^[A-Za-z0-9]([\w-]|\.(?!\.)){0,95}(/[A-Za-z0-9]([\w-]|\.(?!\.)){0,95})?\Z"
"""The form of a model's name on the hub."""
INSTANCE_HEADER = "Gputide-Instance"
"""The header by which the server tells an agent from a copy of it."""
DUPLICATE_AGENT = "duplicate_agent"
"""The code with which the server refuses such a copy."""
MAX_REPORTED_DATASETS = 1000
MAX_REPORTED_CACHES = 1000
MAX_LISTED_LIVE_FILES = 1000
"""A live copy of only some files lists this many of the newest."""
FETCH_BYTES_PER_SECOND = 10 * 2**20
"""The speed that plans assume for bringing files to a host."""
FETCH_FILES_PER_SECOND = 1000
"""Creating a file takes time too, however small it is."""

_NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Meta(max_length=200, pattern=_NO_NUL)]
Sentence = Annotated[str, Meta(max_length=2000, pattern=_NO_NUL)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Instant = Annotated[float, Meta(ge=0, lt=2**33)]
CacheId = Annotated[str, Meta(pattern=r"^[0-9]{1,18}-[0-9]{1,9}\Z")]
"""The name of a host's cache of one user's contents. The user gets a new one by deleting files."""
IfShort = Literal["keep", "set_aside", "refuse"]
"""What the server does with the files that fit, if it has no room for all of a result."""


class Message(Struct, frozen=True, kw_only=True):
    """The base of everything that is sent."""


class Join(Message, frozen=True):
    """An agent's request to join. It chooses its own secret, so it can ask again if the reply was lost."""

    join_token: Name
    secret: Annotated[str, Meta(min_length=32, max_length=200)]


class Joined(Message, frozen=True):
    host_id: str
    name: str


class ServedAgent(Message, frozen=True):
    """The agent that the server hands out."""

    version: str
    wheel: Annotated[str, Meta(pattern=r"^gputide-[\w.+-]+\.whl\Z")]
    """The name of the wheel's file under /agent/v1/."""


class GpuProcess(Message, frozen=True):
    pid: int
    memory_mib: Count | None = None
    name: Name = ""
    user: Name = ""
    compute: bool = True
    task_id: Name = ""


class GpuReport(Message, frozen=True):
    """The state of one GPU. A reading that the card does not give is None, never 0."""

    uuid: Name
    index: Count
    model: Name
    memory_mib: Count | None = None
    driver: Name = ""
    minor: Count | None = None
    simulated: bool = False
    utilisation_percent: Count | None = None
    memory_used_mib: Count | None = None
    power_watts: float | None = None
    temperature_celsius: Count | None = None
    processes: Annotated[list[GpuProcess], Meta(max_length=1000)] | None = None
    in_use: bool | None = None
    """Whether something other than a task is using the GPU."""
    settling: bool = False
    """A task has just ended on the GPU, whose memory is not free yet."""
    fault: Sentence = ""
    """Why the GPU must not be lent."""
    tflops: Annotated[float, Meta(gt=0, lt=1e9)] | None = None
    """The GPU's peak speed in single precision."""
    compute_capability: float | None = None
    shares_host_memory: bool = False
    """The kernel keeps its own data in the card's memory too, so memory in use is no sign of a user."""
    reports_xids: bool = False


class Progress(Message, frozen=True):
    done: Annotated[float, Meta(ge=0, le=1e18)]
    total: Annotated[float, Meta(gt=0, le=1e18)]
    ends_at: Instant | None = None
    """When the task will end at its present pace. It is None until the pace has been measured."""


class AttemptReport(Message, frozen=True):
    """All that the host knows of an attempt. It is sent again and again, until the attempt is finished."""

    token: Name
    gpu_uuids: list[Name] = field(default_factory=list)
    started_at: Instant | None = None
    ended_at: Instant | None = None
    exit_code: Count | None = None
    stopped: bool = False
    """The supervisor ended the attempt, because its grant ran out."""
    lost: bool = False
    """The attempt ended through no fault of its own, in a reboot for example."""
    error: Sentence = ""
    """Why the attempt could not be started. With `lost`, the host is to blame and another host may do better."""
    cut_for: Name = ""
    """Why the host itself stopped the attempt early: `owner`, `disk`, `share` or `no_show`."""
    out_of_memory: bool = False
    peak_memory_mib: Count | None = None
    cpus_used: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    """The mean number of CPUs in use over the run."""
    warned: bool = False
    """The task was sent the warning signal that it asked for, and ended before the stop would have killed it."""
    progress: Progress | None = None
    overstayed: bool = False
    """A holder's processes were still on the GPUs at the end."""
    crash: Sentence = ""
    """What the supervisor printed as it crashed. This is for the host's owner, and the attempt is `lost`."""
    idle_since: Instant | None = None
    """For an interactive task: since when nobody has typed in it, and nothing in it has computed."""
    attempt: Count = 0
    """The grant's. All pieces of a paused task have one token, so only this tells their reports apart."""
    paused_mib: Count | None = None
    """If this is set, the attempt has ended with its processes paused, and they hold this much memory."""
    pause_failure: Sentence = ""
    """Why the task was not paused after all, or with `lost`, why it could not be restored."""
    is_unpausable: bool = False
    """That failure would come again, on any host."""
    is_too_large_to_pause: bool = False
    """It would come again on this host."""


class Hours(Message, frozen=True):
    """Weekly hours that the owner has set on the host itself."""

    spec: Sentence
    zone: Name


class LocalReclaim(Message, frozen=True):
    """A reclaim that the owner has made on the host itself."""

    id: Name
    mode: Name
    until: Instant | None = None


class Finding(Message, frozen=True):
    """The result of one check of a host."""

    subject: Name
    ok: bool
    detail: Sentence
    unknown: bool = False
    """The subject could not be tested. That is no failure, so `ok` is true."""


class SelfTest(Message, frozen=True):
    number: int
    findings: Annotated[list[Finding], Meta(max_length=300)]


class PauseOffer(Message, frozen=True):
    room_mib: Count
    """The memory that the owner has set aside for paused tasks."""
    seconds: Count = 0
    """How long a pause may take. It is 0 while there is an obstacle."""
    obstacle: Sentence = ""


class HostReport(Message, frozen=True):
    """All that a host says about itself in a heartbeat."""

    agent_version: Name
    cpus: Count
    memory_mib: Count
    isolation: Name
    enforced_limits: Annotated[list[Name], Meta(max_length=20)] = field(default_factory=list)
    network: bool = False
    installs: bool = False
    registries: Annotated[list[Name], Meta(max_length=100)] = field(default_factory=list)
    checks: bool = False
    shared_folders: list[Sentence] = field(default_factory=list)
    gpus: Annotated[list[GpuReport], Meta(max_length=256)] = field(default_factory=list)
    problem: Sentence = ""
    attempts: Annotated[list[AttemptReport], Meta(max_length=1000)] = field(default_factory=list)
    hours: Hours | None = None
    """The host starts nothing outside these hours, whatever its windows say."""
    reclaim: LocalReclaim | None = None
    obeyed_version: Annotated[int, Meta(ge=0, lt=10**14)] = 0
    """The version of the last orders that the host put into effect."""
    disk_free_mib: Count | None = None
    hostname: Name = ""
    ends_holds: bool = False
    datasets: Annotated[dict[Name, bool], Meta(max_length=MAX_REPORTED_DATASETS)] = field(default_factory=dict)
    """The ids of the data sets that the host has a copy of, each with whether that copy is whole."""
    self_test: SelfTest | None = None
    takes_manifests: bool = False
    """An older agent sends and gets archives instead, and makes no live copies."""
    content_caches: Annotated[list[CacheId], Meta(max_length=MAX_REPORTED_CACHES)] = field(default_factory=list)
    projects: ProjectOffer | None = None
    """An older agent sends none. It installs only plain lists of packages, and starts only one rank of a batch job."""
    allowed_hosts: Annotated[list[Name], Meta(max_length=MAX_PATTERNS)] = field(default_factory=list)
    """If there are any, a task's network reaches only these."""
    sessions: bool = False
    """Whether a task's user can get into it."""
    pausing: PauseOffer | None = None


class Leave(Message, frozen=True):
    """An agent's last message. It has ended all of its attempts, and will send nothing more of them."""

    cause: Sentence


class GrantRequest(Message, frozen=True):
    gpu_uuids: list[Name]
    """The GPUs that the host has just found idle."""


class Grant(Message, frozen=True):
    """A host's permission to run an attempt. Grants are numbered, and the one with the highest number applies.

    SIGTERM comes `run_seconds` after the process starts, or at `stop_by` if that is sooner. SIGKILL comes
    `grace_seconds` later, or at `kill_by` if that is sooner. With `pause_seconds`, the task is paused instead if that
    can be done in so many seconds, and leaves the whole grace before `kill_by`.
    """

    number: int
    gpu_uuids: list[str]
    start_by: float
    run_seconds: float
    grace_seconds: float
    stop_by: float
    kill_by: float
    attempt: int = 0
    pause_seconds: float = 0
    is_last: bool = False
    """The task may not run on after this time, so it is paused only if the time is cut short."""
    pause_mib: int = 0
    """The room for paused tasks that this one is promised."""
    pause_mib_of_later_tasks: int = 0
    """The room that is kept for tasks which have not started. This one leaves that alone."""


class Input(Message, frozen=True):
    id: str
    path: str
    unpack: bool
    sha256: str
    """For a folder, the hash of its manifest's index. For an older agent, that of the folder as a tar."""
    is_folder: bool = False
    size_bytes: int = 0
    """For a folder or an archive, the size of the files in it."""


class Dataset(Message, frozen=True):
    id: Annotated[str, Meta(pattern=r"^\w{1,64}\Z")]
    name: Annotated[str, Meta(pattern=NAME.pattern)]
    sha256: str
    size_bytes: int
    """The size once it is unpacked."""
    is_folder: bool = False
    cache_id: CacheId = "0-0"
    path: str = ""
    """If this is set, the task also finds the data set at this path in its folder."""


class LiveCopyOrder(Message, frozen=True):
    """Someone wants a running task's files as they are now."""

    id: Annotated[str, Meta(pattern=r"^\w{1,64}\Z")]
    paths: list[str] | None = None
    """The files whose contents are wanted, or None for all. The others are only listed."""


class Hold(Message, frozen=True):
    account: str
    no_show_seconds: float


class Assignment(Message, frozen=True):
    """One attempt that a host is to prepare, and to run once it has a grant."""

    token: Annotated[str, Meta(pattern=r"^\w{1,64}$")]
    task_id: str
    attempt: int
    start: float
    gpu_uuids: list[str]
    cpus: int
    memory_mib: int
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    network: bool = False
    inputs: list[Input] = field(default_factory=list)
    grant: Grant | None = None
    user_id: str = ""
    install: bool = False
    setup: str = ""
    image: str = ""
    gpu_share_mib: int | None = None
    signal: str = ""
    """The name of a signal, such as `USR1`, that is sent `signal_lead_seconds` before a stop."""
    signal_lead_seconds: float = 0
    snapshot_seconds: float | None = None
    """This is set for a resumable task, whose folder is saved this often and is given to its next attempt."""
    requirements: list[str] = field(default_factory=list)
    """What `install` installs, in place of the folder's own list."""
    hub_models: list[Annotated[str, Meta(pattern=HUB_NAME)]] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)
    """Variables that are never written to the host's disk, and are masked in the log."""
    datasets: list[Dataset] = field(default_factory=list)
    inputs_made_at: float = 0
    """The time of modification to give the inputs."""
    is_handed_files: bool = False
    """The task comes after other tasks, and their outputs are put on top of its inputs."""
    is_batch_script: bool = False
    log_file: str = ""
    """A copy of the log is put in the task's folder under this name."""
    hold: Hold | None = None
    """If this is set, nothing is run, and the GPUs are kept for an account on the host."""
    end: float = 0
    """The end of the reservation. Its GPUs are lent from `start` until then."""
    cache_id: CacheId = "0-0"
    live_copies: list[LiveCopyOrder] = field(default_factory=list)
    install_from: str = ""
    python: str = ""
    """This and `install_from` are the borrower's choices, which override the project's own files."""
    is_cpu_task: bool = False
    """It has no GPU, but is booked in lent time like any other task."""
    is_interactive: bool = False
    session_ids: list[Annotated[str, Meta(pattern=r"^\w{1,64}\Z")]] = field(default_factory=list)
    """For each of these, someone is waiting for the host to dial in."""
    pausable: bool = False

    @property
    def resumable(self) -> bool:
        return self.snapshot_seconds is not None


class Orders(Message, frozen=True):
    """All that the host should be running or preparing. The host ends any attempt that is not listed."""

    version: int
    server_time: float
    heartbeat_seconds: float
    assignments: list[Assignment] = field(default_factory=list)
    confirm: bool = False
    """An owner is waiting to hear that these orders are in effect."""
    deleted_datasets: list[str] = field(default_factory=list)
    self_test: int | None = None
    """The number of the self-test that an owner is waiting for."""
    deleted_content_caches: list[CacheId] = field(default_factory=list)
    paused_tokens: list[str] = field(default_factory=list)
    """These are kept paused, although they have no assignment. Their next one will have the same token."""


class Version(Message, frozen=True):
    version: int


class WantedContents(Message, frozen=True):
    """A request for a bundle. It will lack contents that the host may not have, or that the server has lost."""

    hashes: Annotated[list[Sha256], Meta(max_length=bundles.MAX_CONTENTS)]
    offset: Annotated[int, Meta(ge=0)] = 0
    """So many bytes at the beginning of each content are left out, since the host has them already."""
    named_in: Sha256 | None = None
    """For the contents of a folder, the index or the page that names them."""


class ResultReply(Message, frozen=True):
    """The answer to a manifest of changes. The server has taken it once nothing is missing."""

    missing: list[str] = field(default_factory=list)
    """The hashes of the contents to send, before the manifest is offered again."""
    notes: list[str] = field(default_factory=list)
    """These name the files that the server had no room for."""


class LiveCopyFailure(Message, frozen=True):
    cause: Sentence


class Finish(Message, frozen=True):
    """The last message about an attempt. It is sent once the log and the files have arrived."""

    report: AttemptReport
    notes: Annotated[list[Sentence], Meta(max_length=100)] = field(default_factory=list)
    setup_log: str = ""
    """What a failed installation or set-up command printed."""
