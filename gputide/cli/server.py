"""An operator's commands. They load Django only when they are called."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from gputide.core.errors import GputideError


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
def server(host: str, port: int) -> None:
    """Migrate the database, and serve the pages and the API.

    With no GPUTIDE_BROKER_URL, it runs its own worker too, and needs nothing else.

    \b
    Example:
      GPUTIDE_DATA_DIR=/var/lib/gputide gputide server --host 0.0.0.0
    """
    with django_ready():
        from django.conf import settings

        from reservations.services import accounts
        from reservations.web.accounts import setup_path
        from workers import web

        address = web.claim_address(host, port)
        url = settings.PUBLIC_URL or web.local_url(address, port)
        lines = [f"gputide is serving {url} with its data in {settings.DATA_DIR}."]
        if accounts.needs_admin():
            lines.append(f"Create the admin account with this link, which works once: {url}{setup_path()}")
        web.serve(address, port, ready=lambda: click.echo("\n".join(lines)))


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


@click.group()
def admin() -> None:
    """Manage accounts, on the server's machine.

    \b
    Example:
      gputide admin add-user ada --owner
    """


@admin.command("add-user")
@click.argument("name")
@click.option("--owner", is_flag=True, help="May lend hosts.")
@click.option("--admin", is_flag=True, help="May manage everything.")
@click.option("--email", default="", help="For their notices, and for a forgotten password.")
def add_user(name: str, owner: bool, admin: bool, email: str) -> None:
    """Create an account. The last line printed is its API token.

    \b
    Example:
      gputide admin add-user ada --owner
    """
    with django_ready():
        from reservations.services import accounts, tokens

        user = accounts.add_user(name, owner=owner, admin=admin, email=email)
        _print_password_link(user.username)
        click.echo("Their API token:")
        click.echo(tokens.make(user, "first token")[1])


@admin.command("password-link")
@click.argument("name")
def password_link(name: str) -> None:
    """Print a link with which someone sets a new password.

    \b
    Example:
      gputide admin password-link ada
    """
    with django_ready():
        _print_password_link(name)


def _print_password_link(name: str) -> None:
    from django.conf import settings

    from reservations.models import User
    from reservations.services.accounts import password_path

    user = User.objects.filter(username__iexact=name).first()
    if user is None:
        raise GputideError(f"There is no user named {name}.")
    link = f"{settings.PUBLIC_URL or 'http://127.0.0.1:8000'}{password_path(user)}"
    hint = "" if settings.PUBLIC_URL else " (use the server's own address, if it differs)"
    click.echo(f"{user.username} can set a password here, once, within 3 days{hint}: {link}")
