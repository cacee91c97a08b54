"""A migrated database with users, which is made once and then copied for each site that a test starts.

Migrating takes seconds of CPU, and so does each `gputide admin add-user`, because it has to load Django.
"""

import fcntl
import json
import re
import shutil

from tests.support.deployment import Site

_USERS = {
    "olga": ["--owner", "--email", "olga@example.org"],
    "bo": ["--email", "bo@example.org"],
    "root": ["--admin"],
    # No fixture uses this account, so it stands in for a stranger or a newcomer.
    "sam": [],
}


class PreparedData:
    """The data is on SQLite, or on `postgres`. Processes that are given the same folder share it."""

    def __init__(self, folder, postgres=None):
        self._postgres = postgres
        self._data_dir = folder / "data"
        summary_file = folder / "summary.json"
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not summary_file.exists():
                summary_file.write_text(json.dumps(self._create(folder)))
        summary = json.loads(summary_file.read_text())
        self.tokens = summary["tokens"]
        # Each of these works once in each copy.
        self.password_paths = summary["password_paths"]
        self._database_url = summary["database_url"]

    def _create(self, folder):
        database_url = self._postgres.new_database() if self._postgres else ""
        site = Site(folder, database_url=database_url)
        tokens = {}
        password_paths = {}
        for username, flags in _USERS.items():
            output = site.admin("add-user", username, *flags)
            tokens[username] = output.splitlines()[-1]
            password_paths[username] = re.search(r"/accounts/\S+", output)[0]
        return {"tokens": tokens, "password_paths": password_paths, "database_url": database_url}

    def copy_to(self, site):
        shutil.copytree(self._data_dir, site.data_dir)
        if self._postgres:
            site.env["GPUTIDE_DATABASE_URL"] = self._postgres.new_database(copy_of=self._database_url)
