"""Tasks that book a share of a GPU's memory."""

import pytest
from django.db import IntegrityError, transaction

from reservations.models import Claim
from tests.reservations.cast import seconds_until, task_body


def test_shares_need_the_owners_permission_add_up_to_the_card_and_are_labelled(world, bo, client):
    lab = world.machine(cpus=64)
    lab.gpus[0]["memory_mib"] = 46068
    lab.beat()
    assert bo.refused("POST", "tasks/", task_body(gpu_share_mib=2000)) == (422, "share")

    world.owner.ok("PATCH", lab.path, {"gpu_shares": True})
    assert bo.refused("POST", "tasks/", task_body(gpu_share_mib=46069)) == (422, "gpu_memory")

    tasks = [bo.book(gpu_share_mib=2000) for _ in range(24)]
    assert [seconds_until(task["planned_start"]) for task in tasks] == [0] * 23 + [640]
    assert seconds_until(bo.book()["planned_start"]) == 1280

    client.force_login(bo.user)
    assert "cooperative" in tasks[0]["message"]
    assert "not enforced by the card" in client.get(f"/tasks/{tasks[0].id}/").text
    assert "the card does not enforce them" in client.get(f"/hosts/{lab.id}/").text

    with pytest.raises(IntegrityError, match="claim_no_overlap"), transaction.atomic():
        Claim.objects.filter(reservation__task=tasks[0].id).update(is_share=False)
