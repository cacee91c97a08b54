"""A task's secrets reach its host and nothing else."""

from django.apps import apps

from reservations.models import Task
from tests.reservations.cast import task_body

SECRET = "hunter2-hunter2"


def test_a_secret_reaches_the_host_and_is_in_no_row_reply_or_page(lab, bo, owner, admin):
    secrets = {"KEY": SECRET}
    # The reply to a request with an idempotency key is stored too.
    created = bo.call("POST", "tasks/", task_body(secrets=secrets), headers={"Idempotency-Key": "k"})
    array = bo.book(secrets=secrets, array={"indices": [1]})
    assert lab.assignment(array.parts[0]).secrets == secrets

    for model in apps.get_app_config("reservations").get_models():
        assert SECRET not in str(list(model.objects.values())), model

    task_page = bo.browser().get(f"/tasks/{array.id}/")
    admin_page = admin.browser().get(f"/admin/reservations/task/{array.id}/change/")
    for page in (task_page, admin_page):
        assert page.status_code == 200
        assert SECRET not in page.text

    for bad_secrets in ({"A B": SECRET}, {"A": [SECRET]}, SECRET):
        refusal = bo.call("POST", "tasks/", task_body(secrets=bad_secrets))
        assert refusal.status_code == 400
        assert SECRET not in refusal.text

    assert SECRET not in created.text
    assert SECRET not in bo.call("GET", "tasks/").text
    assert SECRET not in bo.call("POST", "quotes/", task_body(secrets=secrets)).text


def test_a_secret_takes_the_place_of_no_other_variable(lab, bo):
    for fields in ({"secrets": {"CUDA_VISIBLE_DEVICES": "0"}}, {"secrets": {"A": "1"}, "env": {"A": "2"}}):
        assert list(bo.call("POST", "tasks/", task_body(**fields)).json()["errors"]) == ["secrets"]
    assert not Task.objects.exists()


def test_a_changed_key_fails_only_the_tasks_that_have_secrets(lab, bo, settings):
    sealed = bo.book(secrets={"KEY": SECRET})
    plain = bo.book()
    settings.SECRET_KEY = "another"
    assert [item.task_id for item in lab.beat().assignments] == [plain.id]
    assert sealed.status == ("failed", "key_changed")
