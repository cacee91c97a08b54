"""Deleting files that are no longer needed."""

from datetime import timedelta

from gputide.core.units import DAY
from reservations.models import Upload
from reservations.services.periodic import cleanup
from tests.reservations.cast import later, seconds_until
from tests.reservations.services.files.datasets import publish_dataset


def test_files_go_on_the_day_that_is_shown_unless_a_task_waits_for_them(world, lab, bo, stored_files, committed):
    plain = bo.book(inputs=[{"upload": bo.upload(b"in"), "path": "in"}])
    awaited = bo.book()
    lab.run(plain, {"out": b"1"})
    lab.run(awaited, {"out": b"2"})
    bo.book(after=[{"task": awaited.id}], not_before=later(200 * DAY))
    publish_dataset(bo)
    assert seconds_until(plain["files_kept_until"]) == 90 * DAY

    for seconds, files_left in ((90 * DAY, {"out": b"1"}), (1, {})):
        world.jump(seconds)
        with committed():
            cleanup.clean_up()
        assert plain.files == files_left
    assert awaited.files == {"out": b"2"}
    assert len(stored_files()) == 2
    assert bo.refused("DELETE", f"{awaited.path}files/") == (409, "files_in_use")


def test_cleanup_deletes_only_what_nothing_needs(committed, lab, bo, clock, stored_files):
    used = bo.upload(b"used")
    bo.upload(b"unused")
    bo.book(inputs=[{"upload": used, "path": "a"}])
    clock.shift(timedelta(days=8))
    with committed():
        cleanup.clean_up()
    assert Upload.objects.get().pk == used
    assert stored_files() == [b"used"]
