"""Sending to webhooks and chats through Apprise, but only where the operator allows."""

import re
from typing import TYPE_CHECKING

from django.conf import settings

from reservations.services.base.errors import Forbidden, Invalid

if TYPE_CHECKING:
    from apprise import NotifyBase

# No query, since Apprise's options there can name another server, or a file of this one.
_URL = re.compile(r"(?P<scheme>[a-z0-9]+)://(?:[\w.~%:+=-]*@)?(?P<host>[\w.:-]+)(?:/[\w.~%:@#+=/-]*)?", re.ASCII)
# Newer webhooks of Microsoft Teams need these options. They only choose the path on the host that is allowed.
_TEAMS_SCHEMES = ("workflow://", "workflows://")
_TEAMS_OPTION = re.compile(
    r"(pa|powerautomate)=(yes|no|true|false)|(route|routeid)=[0-9]{1,10}|(ver|api-version)=[0-9-]{1,10}"
)


def check(url: str) -> str:
    """Return as much of the address as is no secret. Where a whole service is allowed, its host is a token."""
    if not (match := _URL.fullmatch(_without_teams_options(url))):
        raise Invalid("url", "Write an Apprise address with no options after it, like jsons://hooks.example.org/gpus.")
    service = f"{match['scheme']}://"
    name = next((rule for rule in (service + match["host"].lower(), service) if rule in settings.NOTIFY_ALLOW), None)
    if name is None:
        allowed = ", ".join(settings.NOTIFY_ALLOW) or "none"
        raise Forbidden("destination_not_allowed", f"This server's operator allows only: {allowed}.", field="url")
    _service(url)
    return name


def send(url: str, title: str, body: str) -> None:
    name = check(url)  # again, since the operator may have changed their mind
    from apprise import Apprise, NotifyFormat

    if not Apprise(_service(url)).notify(body, title, body_format=NotifyFormat.TEXT):
        raise ConnectionError(f"{name} does not answer, or refuses the message.")


def _without_teams_options(url: str) -> str:
    address, _, query = url.partition("?")
    if not query or not url.startswith(_TEAMS_SCHEMES):
        return url
    if not all(map(_TEAMS_OPTION.fullmatch, query.split("&"))):
        raise Invalid("url", "A Teams address may have only the options pa, route and ver, as in ?pa=yes&route=12.")
    return address


def _service(url: str) -> "NotifyBase":
    from apprise import Apprise, AppriseAsset  # slow to load, and most sites never need it

    if (service := Apprise.instantiate(url, asset=AppriseAsset(app_id="gputide", http_redirects=False))) is None:
        raise Invalid("url", "Apprise cannot use that address. Its documentation has each service's form.")
    return service
