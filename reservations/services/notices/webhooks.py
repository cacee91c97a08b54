"""Sending to webhooks and chats through Apprise, but only where the operator allows."""

import re
from typing import TYPE_CHECKING

from django.conf import settings

from reservations.services.base.errors import Forbidden, Invalid

if TYPE_CHECKING:
    from apprise import NotifyBase

# An address may have no query, because Apprise's options there can name another server, or a file on this one.
_URL = re.compile(r"(?P<scheme>[a-z0-9]+)://(?:[\w.~%:+=-]*@)?(?P<host>[\w.:-]+)(?:/[\w.~%:@#+=/-]*)?", re.ASCII)
# Newer webhooks of Microsoft Teams need these options. They only choose the path on the host that is allowed.
_TEAMS_SCHEMES = ("workflow://", "workflows://")
_TEAMS_OPTION = re.compile(
    r"(pa|powerautomate)=(yes|no|true|false)|(route|routeid)=[0-9]{1,10}|(ver|api-version)=[0-9-]{1,10}"
)


def check_url(url: str) -> str:
    """Refuse an address that is malformed or not allowed. Return the part of it that is no secret, as its name.

    The name is the operator's rule that allows the address. If that rule allows a whole service, the name leaves out
    the host, because for such services the host part is a token.
    """
    match = _URL.fullmatch(_without_teams_options(url))
    if match is None:
        raise Invalid("url", "Write an Apprise address with no options after it, like jsons://hooks.example.org/gpus.")
    whole_service = f"{match['scheme']}://"
    one_host = whole_service + match["host"].lower()
    if one_host in settings.NOTIFY_ALLOW:
        name = one_host
    elif whole_service in settings.NOTIFY_ALLOW:
        name = whole_service
    else:
        allowed = ", ".join(settings.NOTIFY_ALLOW) or "none"
        raise Forbidden("destination_not_allowed", f"This server's operator allows only: {allowed}.", field="url")
    _build_notifier(url)  # This refuses an address that Apprise cannot use.
    return name


def send(url: str, title: str, body: str) -> None:
    name = check_url(url)  # The operator may have stopped allowing the address since it was added.
    from apprise import Apprise, NotifyFormat

    was_sent = Apprise(_build_notifier(url)).notify(body, title, body_format=NotifyFormat.TEXT)
    if not was_sent:
        raise ConnectionError(f"{name} does not answer, or refuses the message.")


def _without_teams_options(url: str) -> str:
    address, _, query = url.partition("?")
    if not query or not url.startswith(_TEAMS_SCHEMES):
        return url
    if not all(_TEAMS_OPTION.fullmatch(option) for option in query.split("&")):
        raise Invalid("url", "A Teams address may have only the options pa, route and ver, as in ?pa=yes&route=12.")
    return address


def _build_notifier(url: str) -> "NotifyBase":
    # Apprise is imported here because it is slow to load, and most sites never need it.
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="gputide", http_redirects=False)
    notifier = Apprise.instantiate(url, asset=asset)
    if notifier is None:
        raise Invalid("url", "Apprise cannot use that address. Its documentation has each service's form.")
    return notifier
