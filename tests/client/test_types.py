"""The client's types, and the values that it can send as JSON."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from gputide.client import Dataset, Quote, Task, TaskBody, Upload
from gputide.client._api import _to_json_types
from reservations.api import task_body, task_serializers
from reservations.api.files import uploads


@pytest.mark.parametrize(
    ("client_type", "serializer", "api_only_fields"),
    [
        (Task, task_serializers.TaskSerializer, set()),
        (Quote, task_serializers.QuoteSerializer, set()),
        (TaskBody, task_body.TaskBodySerializer, {"command"}),
        (Upload, uploads.UploadSerializer, set()),
        (Dataset, uploads.DatasetSerializer, {"upload", "task", "path"}),
    ],
)
def test_each_type_has_the_fields_of_the_api(client_type, serializer, api_only_fields):
    api_fields = set(serializer().fields)
    assert set(client_type.__annotations__) == api_fields - api_only_fields


def test_a_body_may_hold_times_paths_ranges_and_sets():
    body = {
        "deadline": datetime(2027, 3, 1, tzinfo=UTC),
        "command": ("python", Path("train.py")),
        "array": {"indices": range(3)},
        "datasets": {"birds"},
    }
    assert _to_json_types(body) == {
        "deadline": "2027-03-01T00:00:00Z",
        "command": ["python", "train.py"],
        "array": {"indices": [0, 1, 2]},
        "datasets": ["birds"],
    }
