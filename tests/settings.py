"""The real settings, with a temporary data folder and none of the caller's GPUTIDE_* variables."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("GPUTIDE_")]:
    del os.environ[name]
os.environ["GPUTIDE_DATA_DIR"] = tempfile.mkdtemp(prefix="gputide-tests-")
atexit.register(shutil.rmtree, os.environ["GPUTIDE_DATA_DIR"], ignore_errors=True)

from reservations.config.settings import *  # noqa: E402, F403

# The test database is a file, because the race tests open it from several threads.
DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
MODEL_HUB = ""
# Look static files up on demand. Otherwise every new test client would scan them all before its first request.
WHITENOISE_AUTOREFRESH = True
