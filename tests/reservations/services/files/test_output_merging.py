"""A result with many files is written in brief transactions, and survives a server that is killed halfway."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reservations.models import Output, UnmergedChanges
from reservations.services.base import bulk_writes
from reservations.services.files import output_merging

FILE_COUNT = 1000


def many_files(content):
    return {f"frames/{number}": content for number in range(FILE_COUNT)}


def test_each_transaction_writes_a_bounded_number_of_rows(lab, bo):
    task = bo.book()
    lab.start(task)
    with CaptureQueriesContext(connection) as queries:
        lab.send_files(task, many_files(b"x"))
    batches = [query for query in queries if query["sql"].startswith('DELETE FROM "reservations_unmergedchanges"')]
    assert len(batches) == 5
    assert Output.objects.count() == FILE_COUNT


@pytest.fixture
def interrupted(lab, bo, monkeypatch, stored_files):
    """A resumable task whose second snapshot had only begun to be merged when the server failed."""
    task = bo.book(resumable=True)
    lab.start(task)
    lab.send_files(task, many_files(b"old"))
    insert = bulk_writes.insert
    batches = []

    def insert_one_batch(rows):
        if rows and isinstance(rows[0], Output):
            batches.append(rows)
        if len(batches) > 1:
            raise RuntimeError("The server is killed.")
        insert(rows)

    with monkeypatch.context() as patch:
        patch.setattr(bulk_writes, "insert", insert_one_batch)
        with pytest.raises(RuntimeError):
            lab.send_files(task, many_files(b"newer"))
    assert set(Output.objects.values_list("size_bytes", flat=True)) == {3, 5}
    return task


def test_a_worker_finishes_an_interrupted_merge(interrupted, committed, stored_files):
    with committed():
        output_merging.finish_interrupted()
    assert set(Output.objects.values_list("size_bytes", flat=True)) == {5}
    assert not UnmergedChanges.objects.exists()
    assert stored_files() == [b"newer"]


def test_the_next_piece_never_gets_a_mix_of_two_snapshots(lab, interrupted):
    token = lab.attempts[interrupted.id]["token"]
    saved_folder = lab.http.get(f"/agent/v1/attempts/{token}/saved").getvalue()
    assert saved_folder.count(b"newer") == FILE_COUNT
    assert b"old" not in saved_folder
