"""`gputide server` and `gputide worker`. They load Django only when they are run."""

from pathlib import Path

import click

from gputide.cli.operators.django_setup import django_ready
from gputide.core.errors import GputideError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--certificate", type=_FILE, help="Serve HTTPS with this PEM file, which may hold the key too.")
@click.option("--key", type=_FILE, help="The certificate's key.")
def server(host: str, port: int, certificate: Path | None, key: Path | None) -> None:
    """Migrate the database, and serve the pages and the API.

    If GPUTIDE_BROKER_URL is not set, the server runs its own worker too, and needs nothing else.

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
        tls = None
        if certificate:
            tls = web.Certificate(certificate, key or certificate)
            tls.check()
        scheme = "https" if tls else "http"
        url = settings.PUBLIC_URL or web.local_url(address, port, scheme)
        greeting = [f"gputide is serving {url} with its data in {settings.DATA_DIR}."]
        if accounts.needs_admin():
            greeting.append(f"Create the admin account with this link, which works once: {url}{setup_path()}")
        web.serve(address, port, ready=lambda: click.echo("\n".join(greeting)), certificate=tls)


@click.command()
def worker() -> None:
    """Run a Celery worker, which plans, sweeps and trains.

    A site in production needs at least one.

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
