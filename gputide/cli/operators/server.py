"""An operator's commands. They load Django only when they are called."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gputide.core.errors import GputideError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextmanager
def django_ready(*, migrate: bool = True) -> Iterator[None]:
    """Set Django up, and turn its complaints about settings or the database into one-line errors."""
    if not all(map(importlib.util.find_spec, ("django", "celery", "granian"))):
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


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--certificate", type=_FILE, help="Serve HTTPS with this PEM file, which may hold the key too.")
@click.option("--key", type=_FILE, help="The certificate's key.")
def server(host: str, port: int, certificate: Path | None, key: Path | None) -> None:
    """Migrate the database, and serve the pages and the API.

    With no GPUTIDE_BROKER_URL, it runs its own worker too, and needs nothing else.

    \b
    Example:
      GPUTIDE_DATA_DIR=/var/lib/gputide gputide server --host 0.0.0.0
    """
    if key and not certificate:
        raise click.UsageError("--key needs --certificate.")
    with django_ready():
        from django.conf import settings

        from reservations.services.people import accounts
        from reservations.web.accounts import setup_path
        from workers import web

        address = web.claim_address(host, port)
        tls = web.Certificate(certificate, key or certificate) if certificate else None
        if tls:
            tls.check()
        url = settings.PUBLIC_URL or web.local_url(address, port, "https" if tls else "http")
        lines = [f"gputide is serving {url} with its data in {settings.DATA_DIR}."]
        if accounts.needs_admin():
            lines.append(f"Create the admin account with this link, which works once: {url}{setup_path()}")
        web.serve(address, port, ready=lambda: click.echo("\n".join(lines)), certificate=tls)


@click.command()
def worker() -> None:
    """Run a Celery worker, which plans, sweeps and trains.

    Production needs one or more.

    \b
    Example:
      GPUTIDE_DATABASE_URL=postgresql://gputide@db/gputide GPUTIDE_BROKER_URL=redis://redis gputide worker
    """
    with django_ready(migrate=False):
        from django.conf import settings

        from reservations.config.schema import migrate_once
        from workers.running import run_worker

        if settings.EMBEDDED:
            raise GputideError(
                "GPUTIDE_BROKER_URL is not set to Redis, and the embedded server has a worker of its own."
            )
        migrate_once()
        click.echo("The worker is running.")
        run_worker()
