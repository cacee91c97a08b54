"""The Python client for a gputide server.

Only the names that are exported here are public. docs/borrowers/python.md has examples.
"""

from gputide.client._api import Json
from gputide.client._client import Client
from gputide.client._downloads import Saved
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
