from datetime import timedelta

from reservations.models import Upload
from reservations.services.periodic import cleanup
from tests.reservations.cast import later, seconds_until
from tests.reservations.services.files.datasets import dataset

DAY = 86400


def test_files_go_on_the_day_that_is_shown_unless_a_task_waits_for_them(world, lab, bo, stored, committed):
    plain, awaited = bo.book(inputs=[{"upload": bo.upload(b"in"), "path": "in"}]), bo.book()
    lab.run(plain, {"out": b"1"})
    lab.run(awaited, {"out": b"2"})
    bo.book(after=[{"task": awaited.id}], not_before=later(200 * DAY))
    dataset(bo)
    assert seconds_until(plain["files_kept_until"]) == 90 * DAY
    for seconds, left in ((90 * DAY, {"out": b"1"}), (1, {})):
        world.jump(seconds)
        with committed():
            cleanup.tidy()
        assert plain.files == left
    assert (awaited.files, len(stored())) == ({"out": b"2"}, 2)
    assert bo.refused("DELETE", f"{awaited.path}files/") == (409, "files_in_use")


def test_tidying_deletes_only_what_nothing_needs(django_capture_on_commit_callbacks, lab, bo, clock):
    used, unused = bo.upload(b"used"), Upload.objects.get(pk=bo.upload(b"unused"))
    bo.book(inputs=[{"upload": used, "path": "a"}])
    clock.shift(timedelta(days=8))
    with django_capture_on_commit_callbacks(execute=True):
        cleanup.tidy()
    assert (Upload.objects.get().pk, unused.file.storage.exists(unused.file.name)) == (used, False)
