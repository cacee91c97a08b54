"""Finding out which server to call and with which token, and saving both for later."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_config_path

from gputide.core.errors import GputideError
from gputide.core.http import server_address


class Login(NamedTuple):
    url: str
    token: str


def resolve_login(url: str | None, token: str | None) -> Login:
    """Fill in what is not given from GPUTIDE_URL and GPUTIDE_TOKEN, or else from what `gputide login` has saved."""
    saved = load_saved_login()
    url = url or os.environ.get("GPUTIDE_URL")
    url = url or saved.get("url")
    token = token or os.environ.get("GPUTIDE_TOKEN")
    # A saved token is sent only to the server that it was saved for.
    if url and server_address(url) == saved.get("url"):
        token = token or saved.get("token")
    if not url or not token:
        raise GputideError(
            f"You are not logged in. Run `gputide login {url or 'URL'}`, or set GPUTIDE_URL and GPUTIDE_TOKEN."
        )
    return Login(url, token)


def load_saved_login() -> dict[str, str]:
    """Return the saved `url` and `token`, or an empty dict if the file is missing or malformed."""
    try:
        return dict(json.loads(_login_path().read_text()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def save_login(url: str, token: str) -> None:
    path = _login_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(json.dumps({"url": url, "token": token}))


def delete_saved_login() -> None:
    _login_path().unlink(missing_ok=True)


def _login_path() -> Path:
    return user_config_path("gputide") / "login.json"
