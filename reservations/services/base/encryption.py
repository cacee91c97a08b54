"""What must be read back, and yet be of no use to whoever has only the database."""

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


def unseal(sealed: str) -> str:
    try:
        return _cipher().decrypt(sealed).decode()
    except InvalidToken:
        raise Unreadable from None


def _cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac("gputide.vault", "key", algorithm="sha256").digest()))
