import pytest
from django.contrib import admin
from django.urls import reverse

from reservations.models import Delivery, TrainedModel
from tests.reservations.cast import Person


@pytest.mark.parametrize("model", [m for m in admin.site._registry if m._meta.app_label == "reservations"])
def test_admin_pages_open(lab, bo, model):
    task = bo.book()
    lab.start(task)
    lab.finish(task)
    client, name = Person("root", admin=True).browser(), f"admin:reservations_{model._meta.model_name}"
    assert client.get(reverse(f"{name}_changelist")).status_code == 200
    Delivery.objects.create(subject="Hello")
    TrainedModel.objects.create(runs=3, last_run_id=3, verdict="Accepted.")
    assert client.get(reverse(f"{name}_change", args=[model.objects.first().pk])).status_code == 200


def test_admin_actions_go_through_services(lab, bo):
    task = bo.book()
    Person("root", admin=True).browser().post(
        "/admin/reservations/task/", {"action": "cancel", "_selected_action": task.id}
    )
    assert (task["state"], lab.assignment(task)) == ("cancelled", None)
