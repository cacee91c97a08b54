"""What is stored. The rules for changing it are in `reservations.services`."""

from reservations.models.accounts import ApiToken, Invitation, Membership, Team, TerminalLogin, User
from reservations.models.files import Deletion, Input, LogChunk, Output, Upload
from reservations.models.history import PastRun, TrainedModel
from reservations.models.hosts import Gpu, Host, Sample
from reservations.models.lending import Reclaim, Window
from reservations.models.notices import Delivery, Destination, Notice
from reservations.models.operations import Event, Pulse, Receipt
from reservations.models.reservations import Claim, Reservation
from reservations.models.tasks import State, Task
from reservations.models.templates import SiteTemplate

__all__ = [
    "ApiToken",
    "Claim",
    "Deletion",
    "Delivery",
    "Destination",
    "Event",
    "Gpu",
    "Host",
    "Input",
    "Invitation",
    "LogChunk",
    "Membership",
    "Notice",
    "Output",
    "PastRun",
    "Pulse",
    "Receipt",
    "Reclaim",
    "Reservation",
    "Sample",
    "SiteTemplate",
    "State",
    "Task",
    "Team",
    "TerminalLogin",
    "TrainedModel",
    "Upload",
    "User",
    "Window",
]
