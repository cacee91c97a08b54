"""Setting Django up for the commands that run on the server's machine."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

from gputide.core.errors import GputideError


@contextmanager
def django_ready(*, migrate: bool = True) -> Iterator[None]:
    """Set Django up, and turn its errors about the settings or the database into one-line messages."""
    if not all(importlib.util.find_spec(package) for package in ("django", "celery", "granian")):
        raise GputideError(
            "This command needs the server's packages. In gputide's folder, run: pip install '.[server]'"
        )
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.db import OperationalError

    os.environ["DJANGO_SETTINGS_MODULE"] = "reservations.config.settings"
    try:
        django.setup()
        if migrate:
            from reservations.config.schema import migrate_once

            migrate_once()
        yield
    except ImproperlyConfigured as error:
        raise GputideError(str(error)) from None
    except OperationalError as error:
        raise GputideError(f"The database cannot be used: {error}") from None
