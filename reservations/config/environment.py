"""Reading GPUTIDE_* variables."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

import dj_database_url
from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone


def text(name: str, default: str = "") -> str:
    return os.environ.get(f"GPUTIDE_{name}") or default


def number(name: str, default: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or not int(value):
        raise ImproperlyConfigured(f"GPUTIDE_{name} must be a whole number above 0, not {value!r}.")
    return int(value)


def choice(name: str, *choices: str) -> str:
    """The first choice is the default."""
    value = text(name, choices[0]).lower()
    if value not in choices:
        raise ImproperlyConfigured(f"GPUTIDE_{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise ImproperlyConfigured(f"GPUTIDE_{name} must begin with {schemes[0]}://.")
    return value


def zone(name: str) -> ZoneInfo:
    try:
        return parse_zone(text(name, "UTC"))
    except InputError as error:
        raise ImproperlyConfigured(f"GPUTIDE_{name}: {error}") from None


def needs(name: str, *others: str) -> None:
    if text(name) and (missing := next((other for other in others if not text(other)), None)):
        raise ImproperlyConfigured(f"GPUTIDE_{name} needs GPUTIDE_{missing} too.")


def mail_server() -> dict[str, Any]:
    """Arguments for Django's SMTP backend, or none."""
    if not (address := url("MAIL_URL", "smtp", "smtp+starttls", "smtps")):
        return {}
    try:
        parts = urlsplit(address)
        port = parts.port or {"smtp": 25, "smtp+starttls": 587, "smtps": 465}[parts.scheme]
    except ValueError:
        raise ImproperlyConfigured("GPUTIDE_MAIL_URL must be like smtp+starttls://USER:PASSWORD@HOST:587.") from None
    return {
        "host": parts.hostname,
        "port": port,
        "username": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "use_tls": parts.scheme == "smtp+starttls",
        "use_ssl": parts.scheme == "smtps",
    }


def data_dir() -> Path:
    folder = Path(text("DATA_DIR") or user_data_path("gputide") / "server").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("files", "incoming", "static"):
            (folder / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"The data folder {folder} cannot be used: {error.strerror}.") from None
    return folder


def secret_key(folder: Path) -> str:
    if key := text("SECRET_KEY"):
        return key
    path = folder / "secret-key"
    if not path.exists():
        # Linking is atomic and never replaces, so processes that start together agree on one whole key.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text()


def database(folder: Path) -> dict[str, Any]:
    address = url("DATABASE_URL", "postgresql", "postgres", "sqlite")
    try:
        config = dict(dj_database_url.parse(address)) if address else {}
    except ValueError as error:
        raise ImproperlyConfigured(f"GPUTIDE_DATABASE_URL cannot be read. {error}") from None
    config = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "gputide.sqlite3"} | config
    if "sqlite" in str(config["ENGINE"]):
        # IMMEDIATE takes the write lock when a transaction begins, which is SQLite's stand-in for row locks.
        config["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
    return config | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
