"""What is stored. The rules for changing it are in `reservations.services`."""

from reservations.models.accounts import ApiToken, Invitation, Membership, Team, TerminalLogin, User
from reservations.models.demand import Habits, HourOfDemand
from reservations.models.files import (
    Dataset,
    Deletion,
    Input,
    KeptContent,
    LiveCopy,
    LogChunk,
    Output,
    OutputLayout,
    Share,
    UnmergedChanges,
    Upload,
)
from reservations.models.history import PastRun, TrainedModel
from reservations.models.hosts import Gpu, Host, MeanSample, Sample, UnixAccount
from reservations.models.lending import HourOfUse, LentTime, Reclaim, Window
from reservations.models.notices import Delivery, Destination, Feed, Notice
from reservations.models.operations import Event, Pulse, Receipt
from reservations.models.pauses import Pause
from reservations.models.quotas import Quota
from reservations.models.reservations import Claim, Reservation
from reservations.models.sessions import SessionRequest
from reservations.models.store import Content, Extent, Mention, Pack, PartialContent, ReadLease, WholePage
from reservations.models.task_details import TaskArray, TaskProgram, TaskResources, TaskTiming
from reservations.models.tasks import Dependency, State, Task
from reservations.models.templates import SiteTemplate
from reservations.models.trials import Trial

__all__ = [
    "ApiToken",
    "Claim",
    "Content",
    "Dataset",
    "Deletion",
    "Delivery",
    "Dependency",
    "Destination",
    "Event",
    "Extent",
    "Feed",
    "Gpu",
    "Habits",
    "Host",
    "HourOfDemand",
    "HourOfUse",
    "Input",
    "Invitation",
    "KeptContent",
    "LentTime",
    "LiveCopy",
    "LogChunk",
    "MeanSample",
    "Membership",
    "Mention",
    "Notice",
    "Output",
    "OutputLayout",
    "Pack",
    "PartialContent",
    "PastRun",
    "Pause",
    "Pulse",
    "Quota",
    "ReadLease",
    "Receipt",
    "Reclaim",
    "Reservation",
    "Sample",
    "SessionRequest",
    "Share",
    "SiteTemplate",
    "State",
    "Task",
    "TaskArray",
    "TaskProgram",
    "TaskResources",
    "TaskTiming",
    "Team",
    "TerminalLogin",
    "TrainedModel",
    "Trial",
    "UnixAccount",
    "UnmergedChanges",
    "Upload",
    "User",
    "WholePage",
    "Window",
]
