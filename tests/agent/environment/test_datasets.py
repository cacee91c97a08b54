"""Which data sets a host fetches and keeps."""

import pytest

from gputide.agent.environment.caches import Caches
from gputide.agent.environment.datasets import Datasets
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Dataset

MIB = 2**20


def make_dataset(dataset_id, mib):
    return Dataset(id=dataset_id, name="data", sha256="", size_bytes=int(mib * MIB))


class Host:
    """A host with a cache of 3 MiB."""

    def __init__(self, state_dir):
        self.state_dir = state_dir
        self.caches = Caches(state_dir, budget_mib=3)
        self.fetched_ids = []
        self.datasets = Datasets(self.caches, task_disk_mib=None)

    def create_attempt(self, token):
        folder = AttemptFolder(self.state_dir / "attempts" / token)
        folder.path.mkdir(parents=True)
        return folder

    def fetch(self, dataset, target, scratch):
        self.fetched_ids.append(dataset.id)
        (target / "file").write_bytes(b"x" * dataset.size_bytes)

    def run_task_with(self, dataset_id, mib):
        """Run a task that needs a data set, and return the IDs of those that are kept afterwards."""
        folder = self.create_attempt(dataset_id)
        self.datasets.provide(folder, [make_dataset(dataset_id, mib)], self.fetch, lambda: None)
        folder.remove()
        self.caches.trim()
        return list(self.datasets.report())


@pytest.fixture
def host(tmp_path):
    yield Host(tmp_path)
    folders.restore_permissions(tmp_path)


def test_what_was_used_longest_ago_makes_way_but_not_for_what_could_never_stay(host):
    kept_after_each_task = [
        host.run_task_with("a", mib=1.25),
        host.run_task_with("b", mib=1.25),
        host.run_task_with("a", mib=1.25),
        host.run_task_with("c", mib=1.25),
        host.run_task_with("d", mib=4),
    ]
    assert kept_after_each_task == [["a"], ["a", "b"], ["a", "b"], ["a", "c"], ["a", "c"]]
    assert host.fetched_ids == ["a", "b", "c", "d"]


def test_tasks_far_ahead_fetch_only_within_the_budget(host):
    def may_fetch(token, dataset_id, seconds_to_start):
        folder = host.create_attempt(token)
        return host.datasets.try_reserve_room(folder, [make_dataset(dataset_id, mib=2)], seconds_to_start)

    assert may_fetch("first", "a", seconds_to_start=9999)
    assert not may_fetch("over the budget", "b", seconds_to_start=9999)
    assert may_fetch("same data set", "a", seconds_to_start=9999)
    assert may_fetch("starts soon", "b", seconds_to_start=5)
