"""Django's own admin pages."""

import pytest
from django.contrib import admin
from django.urls import reverse

from reservations.models import Delivery, TrainedModel, Trial
from tests.reservations.cast import Person

MODELS = [model for model in admin.site._registry if model._meta.app_label == "reservations"]


@pytest.mark.parametrize("model", MODELS)
def test_admin_pages_open(lab, bo, model):
    task = bo.book()
    lab.start(task)
    lab.finish(task)
    client = Person("root", admin=True).browser()
    name = f"admin:reservations_{model._meta.model_name}"
    assert client.get(reverse(f"{name}_changelist")).status_code == 200

    Delivery.objects.create(subject="Hello")
    TrainedModel.objects.create(runs=3, last_run_id=3, verdict="Accepted.")
    Trial.objects.create(outranks_model=True, is_whole=True, cpus=1, startup_seconds=1, work_seconds=9)
    assert client.get(reverse(f"{name}_change", args=[model.objects.first().pk])).status_code == 200


def test_admin_actions_go_through_services(lab, bo):
    task = bo.book()
    client = Person("root", admin=True).browser()
    client.post("/admin/reservations/task/", {"action": "cancel", "_selected_action": task.id})
    assert task["state"] == "cancelled"
    assert lab.assignment(task) is None
