"""Reading the GPUTIDE_* environment variables. Each function takes a name without that prefix."""

import os
import re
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
from gputide.core.protocol import MODEL_HUB

_DEFAULT_MAIL_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_BUCKET_NAME = re.compile(r"[\w.-]+")
_MAX_FETCHED_BYTES_IN_MEMORY = 2**20
_MAX_BYTES_IN_ONE_REQUEST = 64 * 2**20


def text(name: str, default: str = "") -> str:
    return os.environ.get(f"GPUTIDE_{name}") or default


def number(name: str, default: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or int(value) == 0:
        raise ImproperlyConfigured(f"GPUTIDE_{name} must be a whole number above 0, not {value!r}.")
    return int(value)


def choice(name: str, *choices: str) -> str:
    """Read a variable that must be one of `choices`. The first choice is the default."""
    value = text(name, choices[0]).lower()
    if value not in choices:
        raise ImproperlyConfigured(f"GPUTIDE_{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def url(name: str, *schemes: str) -> str:
    value = text(name)
    prefixes = tuple(f"{scheme}://" for scheme in schemes)
    if value and not value.startswith(prefixes):
        raise ImproperlyConfigured(f"GPUTIDE_{name} must begin with {schemes[0]}://.")
    return value


def zone(name: str) -> ZoneInfo:
    try:
        return parse_zone(text(name, "UTC"))
    except InputError as error:
        raise ImproperlyConfigured(f"GPUTIDE_{name}: {error}") from None


def require_with(name: str, *others: str) -> None:
    """Raise ImproperlyConfigured if the variable `name` is set and one of the `others` is not."""
    if not text(name):
        return
    for other in others:
        if not text(other):
            raise ImproperlyConfigured(f"GPUTIDE_{name} needs GPUTIDE_{other} too.")


def model_hub() -> str:
    """Return the address of the model hub, or an empty string if the operator has turned it off."""
    if text("MODEL_HUB") == "none":
        return ""
    return url("MODEL_HUB", "https", "http") or MODEL_HUB


def mail_server() -> dict[str, Any]:
    """Return the arguments for Django's SMTP backend. There are none if no mail server is set."""
    address = url("MAIL_URL", *_DEFAULT_MAIL_PORTS)
    if not address:
        return {}
    try:
        parts = urlsplit(address)
        port = parts.port or _DEFAULT_MAIL_PORTS[parts.scheme]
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


def bucket_storage(address: str) -> dict[str, Any]:
    """Return Django's settings for keeping files in S3. boto3 finds the endpoint and the keys in its usual places."""
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    if not _BUCKET_NAME.fullmatch(bucket) or "?" in prefix:
        raise ImproperlyConfigured(
            "GPUTIDE_FILES_URL must be like s3://BUCKET/PREFIX. Give the keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and any server other than Amazon's in AWS_ENDPOINT_URL."
        )
    from boto3.s3.transfer import TransferConfig  # Only a site with a bucket spends the time to load boto3.

    options = {
        "bucket_name": bucket,
        "location": prefix.strip("/"),
        "max_memory_size": _MAX_FETCHED_BYTES_IN_MEMORY,
        # A pack is small enough for one request, and more threads would only hold more memory.
        "transfer_config": TransferConfig(use_threads=False, multipart_threshold=_MAX_BYTES_IN_ONE_REQUEST),
    }
    return {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}


def data_dir() -> Path:
    """Return the data folder, and create it and its subfolders if they are missing."""
    folder = Path(text("DATA_DIR") or user_data_path("gputide") / "server").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("files", "incoming", "static"):
            (folder / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"The data folder {folder} cannot be used: {error.strerror}.") from None
    return folder


def secret_key(folder: Path) -> str:
    """Return the key that is set, or else the one in the data folder, which is made on first use."""
    if key := text("SECRET_KEY"):
        return key
    path = folder / "secret-key"
    if not path.exists():
        # Linking is atomic and never replaces a file, so processes that start together agree on one whole key.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text()


def database(folder: Path) -> dict[str, Any]:
    """Return Django's settings for the database, which is SQLite in the data folder unless another is set."""
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "gputide.sqlite3"}
    if address := url("DATABASE_URL", "postgresql", "postgres", "sqlite"):
        try:
            config.update(dj_database_url.parse(address))
        except ValueError as error:
            raise ImproperlyConfigured(f"GPUTIDE_DATABASE_URL cannot be read. {error}") from None
    if "sqlite" in config["ENGINE"]:
        # IMMEDIATE takes the write lock when a transaction begins, which is SQLite's stand-in for row locks.
        config["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
    config["CONN_MAX_AGE"] = 600
    config["CONN_HEALTH_CHECKS"] = True
    return config
