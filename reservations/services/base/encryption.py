"""Encrypting stored secrets that must be read back, so that the database alone does not give them away."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac

from gputide.core.reason_codes import Reason
from reservations.services.base.errors import Conflict


class Unreadable(Conflict):
    def __init__(self) -> None:
        super().__init__(
            Reason.KEY_CHANGED, "The server's secret key has changed, so what it had encrypted cannot be read."
        )


def seal(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def unseal(encrypted: str) -> str:
    try:
        return _cipher().decrypt(encrypted).decode()
    except InvalidToken:
        raise Unreadable from None


def _cipher() -> Fernet:
    """Return a cipher whose key is derived from Django's SECRET_KEY."""
    key = salted_hmac("gputide.vault", "key", algorithm="sha256").digest()
    return Fernet(base64.urlsafe_b64encode(key))
