from django.apps import apps

from reservations.models import Task
from tests.reservations.cast import body

VALUE = "hunter2-hunter2"


def test_a_secret_reaches_the_host_and_is_in_no_row_reply_or_page(lab, bo, owner, admin):
    sent = bo.call("POST", "tasks/", body(secrets={"KEY": VALUE}), headers={"Idempotency-Key": "k"})
    task = bo.book(secrets={"KEY": VALUE}, array={"indices": [1]})
    assert lab.assignment(task.parts[0]).secrets == {"KEY": VALUE}
    rows = [list(model.objects.values()) for model in apps.get_app_config("reservations").get_models()]
    pages = [bo.browser().get(f"/tasks/{task.id}/"), admin.browser().get(f"/admin/reservations/task/{task.id}/change/")]
    refusals = [bo.call("POST", "tasks/", body(secrets=bad)) for bad in ({"A B": VALUE}, {"A": [VALUE]}, VALUE)]
    replies = [sent, bo.call("GET", "tasks/"), bo.call("POST", "quotes/", body(secrets={"KEY": VALUE})), *refusals]
    assert VALUE not in str(rows) + "".join(reply.text for reply in [*pages, *replies])
    assert [reply.status_code for reply in [*pages, *refusals]] == [200, 200, 400, 400, 400]


def test_a_secret_takes_the_place_of_no_other_variable(lab, bo):
    for fields in ({"secrets": {"CUDA_VISIBLE_DEVICES": "0"}}, {"secrets": {"A": "1"}, "env": {"A": "2"}}):
        assert list(bo.call("POST", "tasks/", body(**fields)).json()["errors"]) == ["secrets"]
    assert not Task.objects.exists()


def test_a_changed_key_fails_only_the_tasks_that_have_secrets(lab, bo, settings):
    sealed, plain = bo.book(secrets={"KEY": VALUE}), bo.book()
    settings.SECRET_KEY = "another"
    assert [item.task_id for item in lab.beat().assignments] == [plain.id]
    assert sealed.status == ("failed", "key_changed")
