import os

from gputide.agent.environment.caches import Caches
from gputide.agent.state.state_files import AttemptFolder


def test_what_was_used_longest_ago_goes_first_but_never_what_is_in_use(tmp_path):
    caches, entries = Caches(tmp_path, budget_mib=5), []
    for age, name in enumerate(("in use", "old", "middling", "new")):
        folder = AttemptFolder(tmp_path / "attempts" / name)
        folder.path.mkdir(parents=True)
        entries.append(entry := caches.entry(folder, "user", name))
        entry.mkdir()
        (entry / "weights").write_bytes(os.urandom(2 * 2**20))
        os.utime(entry, (age, age))
        if name != "in use":
            folder.remove()
    caches.trim()
    assert [entry.exists() for entry in entries] == [True, False, False, True]
