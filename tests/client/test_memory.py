"""Remembering the hashes of local files."""

import os
import time

import pytest
import time_machine

from gputide.client._memory import Memory, version_of
from tests.support.manifests import sha256


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    return tmp_path / "a"


def read_and_recall(file):
    memory = Memory.load(file.parent)
    memory.read(file.name)
    memory.save()
    return recall(file)


def recall(file):
    return Memory.load(file.parent).recall(file.name, version_of(file.stat()))


def test_a_file_is_remembered_until_it_changes_even_if_its_size_and_time_do_not(file):
    with time_machine.travel(time.time() + 60):
        assert read_and_recall(file) == sha256(b"old")
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert recall(file) is None


def test_a_file_that_has_only_just_been_written_is_not_remembered(file):
    with time_machine.travel(file.stat().st_ctime + 1, tick=False):
        assert read_and_recall(file) is None
