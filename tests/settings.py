"""The real settings, with a throwaway data folder and nothing from the shell that runs the tests."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("GPUTIDE_")]:
    del os.environ[name]
os.environ["GPUTIDE_DATA_DIR"] = tempfile.mkdtemp(prefix="gputide-tests-")
atexit.register(shutil.rmtree, os.environ["GPUTIDE_DATA_DIR"], ignore_errors=True)

from reservations.config.settings import *  # noqa: E402, F403

# A file, since the race tests use threads.
DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
MODEL_HUB = ""
