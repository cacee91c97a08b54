import pytest

from gputide.agent.environment.caches import Caches
from gputide.agent.environment.datasets import Datasets
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Dataset
from tests.support.archives import tar

MIB = 2**20


class Host:
    """With a cache of 3 MiB."""

    def __init__(self, state_dir):
        self.state_dir, self.caches, self.fetched = state_dir, Caches(state_dir, 3), []
        self.datasets = Datasets(self.caches, None)

    def attempt(self, token):
        (folder := AttemptFolder(self.state_dir / "attempts" / token)).path.mkdir(parents=True)
        return folder

    def fetch(self, dataset, file):
        self.fetched.append(dataset.id)
        file.write(tar({"file": b"x" * dataset.size_bytes}))
        file.seek(0)

    def run(self, name, mib):
        folder = self.attempt(name)
        self.datasets.provide(folder, [Dataset(name, "data", "", int(mib * MIB))], self.fetch, lambda: None)
        folder.remove()
        self.caches.trim()
        return "".join(self.datasets.report())


@pytest.fixture
def host(tmp_path):
    yield Host(tmp_path)
    state_files.unlock_tree(tmp_path)


def test_what_was_used_longest_ago_makes_way_but_not_for_what_could_never_stay(host):
    kept = [host.run(name, mib) for name, mib in (("a", 1.25), ("b", 1.25), ("a", 1.25), ("c", 1.25), ("d", 4))]
    assert (kept, host.fetched) == (["a", "ab", "ab", "ac", "ac"], ["a", "b", "c", "d"])


def test_tasks_far_ahead_fetch_only_within_the_budget(host):
    def admits(token, name, seconds_to_start):
        return host.datasets.admit(host.attempt(token), [Dataset(name, "data", "", 2 * MIB)], seconds_to_start)

    assert [admits("1", "a", 9999), admits("2", "b", 9999), admits("3", "a", 9999), admits("4", "b", 5)] == [
        True,
        False,
        True,
        True,
    ]
