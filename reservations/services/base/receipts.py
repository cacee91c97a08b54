"""The stored replies to requests that carried an Idempotency-Key, so that a repeated request does its work once."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from reservations.models import Receipt, User
from reservations.services.base import encryption


def find_receipt(user: User, key: str) -> Receipt | None:
    return Receipt.objects.filter(user=user, key=key).first()


@contextmanager
def open_receipt(user: User, key: str, fingerprint: str) -> Iterator[tuple[Receipt, bool]]:
    """Begin a transaction, and yield the key's receipt and whether it is new.

    A new receipt commits together with the work in the block. A simultaneous request with the same key therefore waits
    here, and then gets the finished receipt. If the block raises, no receipt is left.
    """
    with transaction.atomic():
        yield Receipt.objects.get_or_create(user=user, key=key, defaults={"fingerprint": fingerprint})


def store_reply(receipt: Receipt, status: int, body: str) -> None:
    """Store the reply encrypted, because it may contain a token."""
    receipt.status = status
    receipt.sealed_body = encryption.seal(body)
    receipt.save()


def read_reply(receipt: Receipt) -> str:
    return encryption.unseal(receipt.sealed_body)
