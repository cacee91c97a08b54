"""gputide from Python. docs/borrowers/python.md has examples. What is not imported here is private."""

from gputide.client._api import Json
from gputide.client._client import Client
from gputide.client._results import Saved
from gputide.client._types import Dataset, Quote, Task, TaskBody, Upload
from gputide.core.errors import GputideError
from gputide.core.http import Rejected, Unreachable

__all__ = [
    "Client",
    "Dataset",
    "GputideError",
    "Json",
    "Quote",
    "Rejected",
    "Saved",
    "Task",
    "TaskBody",
    "Unreachable",
    "Upload",
]
