"""Which server to talk to, and as whom."""

import json
import os
from pathlib import Path

from platformdirs import user_config_path

from gputide.core.errors import GputideError
from gputide.core.http import server_address


def find(url: str | None, token: str | None) -> tuple[str, str]:
    """What is not given comes from GPUTIDE_URL and GPUTIDE_TOKEN, or else from what `gputide login` has saved."""
    saved = load()
    url = url or os.environ.get("GPUTIDE_URL") or saved.get("url")
    # A saved token is sent only to the server that it was saved for.
    is_saved = url and server_address(url) == saved.get("url")
    token = token or os.environ.get("GPUTIDE_TOKEN") or (saved.get("token") if is_saved else None)
    if not url or not token:
        raise GputideError(
            f"You are not logged in. Run `gputide login {url or 'URL'}`, or set GPUTIDE_URL and GPUTIDE_TOKEN."
        )
    return url, token


def load() -> dict[str, str]:
    try:
        return dict(json.loads(_file().read_text()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def save(url: str, token: str) -> None:
    _file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _file().touch(mode=0o600)
    _file().write_text(json.dumps({"url": url, "token": token}))


def forget() -> None:
    _file().unlink(missing_ok=True)


def _file() -> Path:
    return user_config_path("gputide") / "login.json"
