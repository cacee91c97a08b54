import pytest

from gputide.cli.accounts.notices import KINDS
from gputide.client import Dataset, Quote, Task, TaskBody, Upload
from reservations.api import task_body, task_serializers, upload_views
from reservations.models import Notice


@pytest.mark.parametrize(
    ("typed", "serializer", "apart"),
    [
        (Task, task_serializers.TaskSerializer, set()),
        (Quote, task_serializers.QuoteSerializer, set()),
        (TaskBody, task_body.TaskBodySerializer, {"command"}),
        (Upload, upload_views.UploadSerializer, set()),
        (Dataset, upload_views.DatasetSerializer, {"upload"}),
    ],
)
def test_the_types_have_the_apis_fields(typed, serializer, apart):
    assert typed.__annotations__.keys() == serializer().fields.keys() - apart


def test_the_command_line_knows_every_kind_of_notice():
    assert list(KINDS.choices) == Notice.Kind.values
