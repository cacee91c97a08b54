"""The parts of the database that Django's models cannot describe for both SQLite and PostgreSQL."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import connection as default_connection
from django.db import connections

# PostgreSQL gets an exclusion constraint from a migration. SQLite gets these triggers after every `migrate`, since
# it drops a table's triggers whenever a migration rebuilds the table.
_REFUSE_OVERLAP = """
CREATE TRIGGER IF NOT EXISTS claim_no_overlap_on_{action} BEFORE {action} ON reservations_claim
WHEN EXISTS (
    SELECT 1 FROM reservations_claim
    WHERE gpu_id = NEW.gpu_id AND id IS NOT NEW.id AND starts_at < NEW.ends_at AND NEW.starts_at < ends_at
        AND NOT (is_share AND NEW.is_share)
)
BEGIN SELECT RAISE(ABORT, 'claim_no_overlap'); END
"""


def complete_schema(using: str, **_: Any) -> None:
    """Create the cache's table and, on SQLite, the triggers that refuse overlapping claims."""
    call_command("createcachetable", database=using, verbosity=0)
    connection = connections[using]
    if connection.vendor == "sqlite" and "reservations_claim" in connection.introspection.table_names():
        with connection.cursor() as cursor:
            for action in ("insert", "update"):
                cursor.execute(_REFUSE_OVERLAP.format(action=action))


def migrate_once() -> None:
    """Migrate the database. Of several processes that start together, only the first finds work to do."""
    with migration_lock():
        call_command("migrate", interactive=False, verbosity=0)


@contextmanager
def migration_lock() -> Iterator[None]:
    """Make processes take turns: those on one machine by a file lock, and all others by a lock in PostgreSQL."""
    with (settings.DATA_DIR / "migrate.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if default_connection.vendor == "postgresql":
                with default_connection.cursor() as cursor:
                    cursor.execute("SELECT pg_advisory_lock(hashtext('gputide.migrate'))")
            yield
        finally:
            default_connection.close()  # This releases the advisory lock.
