"""Keeping the cache within its budget."""

import os

from gputide.agent.environment.caches import Caches
from gputide.agent.state.state_files import AttemptFolder


def test_what_was_used_longest_ago_goes_first_but_never_what_is_in_use(tmp_path):
    caches = Caches(tmp_path, budget_mib=5)
    entries = {}
    for last_used_at, name in enumerate(("in use", "old", "middling", "new")):
        folder = AttemptFolder(tmp_path / "attempts" / name)
        folder.path.mkdir(parents=True)
        entry = caches.use_user_entry(folder, "user", name)
        entries[name] = entry
        entry.mkdir()
        (entry / "weights").write_bytes(os.urandom(2 * 2**20))
        os.utime(entry, (last_used_at, last_used_at))
        if name != "in use":
            folder.remove()
    caches.trim()
    kept_names = [name for name, entry in entries.items() if entry.exists()]
    assert kept_names == ["in use", "new"]
