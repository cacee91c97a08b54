"""A task's reply is built by a shortcut, which must give what DRF itself would."""

from rest_framework.serializers import Serializer

from reservations.api.task_serializers import TaskSerializer
from reservations.models import Task


def test_a_reply_is_the_same_as_drfs_own_in_every_state(lab, admin, bo):
    admin.create_team("vision", bo)
    lab.run(bo.book(team="vision"))
    lab.start(bo.book(resumable=True, signal={"name": "USR1"}))
    bo.book()
    bo.book(array={"indices": "0-1"})
    bo.submit()
    assert {"pending", "scheduled", "running", "completed"} <= set(Task.objects.values_list("state", flat=True))

    serializer = TaskSerializer()
    for task in Task.objects.all():
        assert serializer.to_representation(task) == Serializer.to_representation(serializer, task)
