"""`gputide admin`, which an operator runs on the server's machine to manage accounts and backups."""

from pathlib import Path

import click

from gputide.cli.operators.django_setup import django_ready
from gputide.cli.terminal import printable
from gputide.core.errors import GputideError
from gputide.core.units import counted, describe_bytes

_DEFAULT_SERVER_URL = "http://127.0.0.1:8000"
_MAX_USES_NAMED = 5


@click.group()
def admin() -> None:
    """Manage accounts and backups, on the server's machine.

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
        from reservations.services.people import accounts, tokens

        user = accounts.add_user(name, owner=owner, admin=admin, email=email)
        _print_password_link(user.username)
        _, token = tokens.make(user, "first token")
        click.echo("Their API token:")
        click.echo(token)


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

    from reservations.services.base.user_lookup import find_user
    from reservations.services.people.accounts import password_path

    user = find_user(name)
    if user is None:
        raise GputideError(f"There is no user named {name}.")
    if not user.is_active:
        raise GputideError(f"The account of {user} is closed. An admin opens it on the People page.")
    server_url = settings.PUBLIC_URL or _DEFAULT_SERVER_URL
    link = server_url + password_path(user)
    hint = "" if settings.PUBLIC_URL else " (use the server's own address, if it differs)"
    click.echo(f"{user.username} can set a password here, once, within 3 days{hint}: {link}")


@admin.command()
@click.argument("folder", type=click.Path(path_type=Path))
def backup(folder: Path) -> None:
    """Copy the database, the files and the key into a new folder.

    The service may keep running meanwhile.

    \b
    Example:
      gputide admin backup /backups/gputide-monday
    """
    with django_ready(migrate=False):
        from reservations.backups import saving

        summary = saving.save(folder)
        click.echo(f"Saved {summary} in {folder}. It holds everyone's data, so keep it as safe as the server.")


@admin.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def restore(folder: Path) -> None:
    """Fill a new site from a backup.

    The new site may use the other kind of database, so this is also the way to move to PostgreSQL.

    \b
    Example:
      GPUTIDE_DATABASE_URL=postgresql://gputide@db/gputide gputide admin restore /backups/gputide-monday
    """
    with django_ready(migrate=False):
        from reservations.backups import restoring

        summary = restoring.restore(folder, warn=lambda warning: click.echo(warning, err=True))
        click.echo(f"Restored {summary}.")


@admin.command("check-files")
def check_files() -> None:
    """Read all stored files, and name those that are missing or damaged.

    The service may keep running meanwhile. This exits with 1 if it finds any.

    \b
    Example:
      gputide admin check-files
    """
    with django_ready():
        from reservations.services.store import checking

        findings = checking.check()
        for damage in findings.damage:
            uses = damage.describe_uses()
            more = f" and {len(uses) - _MAX_USES_NAMED:,} more" if len(uses) > _MAX_USES_NAMED else ""
            click.echo(
                printable(
                    f"{'Missing' if damage.is_missing else 'Damaged'}: {describe_bytes(damage.content.size_bytes)} of "
                    f"{damage.content.user}'s, in {', '.join(damage.pack_names)}. "
                    f"It is {', '.join(uses[:_MAX_USES_NAMED]) or 'not in use'}{more}."
                )
            )
        checked = f"{counted(findings.content_count, 'stored file')} ({describe_bytes(findings.size_bytes)})"
        if findings.damage:
            raise GputideError(
                f"{len(findings.damage):,} of {checked} cannot be used. Each is mended when its user next sends it. "
                "Or copy what is named above from a backup's folder `files`, and check again."
            )
        click.echo(f"All is well with {checked}.")


@admin.command()
def check() -> None:
    """Run Django's deployment checks on the settings.

    \b
    Example:
      GPUTIDE_PUBLIC_URL=https://gpus.example.org GPUTIDE_BEHIND_PROXY=1 gputide admin check
    """
    with django_ready(migrate=False):
        from django.core.management import CommandError, call_command

        try:
            call_command("check", deploy=True, fail_level="WARNING")
        except CommandError as error:
            raise GputideError(str(error)) from None


@admin.command()
def health() -> None:
    """Check the site as /healthz does, and exit with 1 unless all is well.

    \b
    Example:
      gputide admin health
    """
    with django_ready(migrate=False):
        from reservations.services.base.health import ADVICE, check

        status = check().status
        if status != "ok":
            raise GputideError(ADVICE[status])
        click.echo(ADVICE[status])
