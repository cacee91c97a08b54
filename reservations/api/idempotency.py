import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.utils.crypto import salted_hmac
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api.authentication import user_of
from reservations.models import Receipt
from reservations.services.base import receipts
from reservations.services.base.errors import Invalid, Unrunnable

_MAX_KEY_LENGTH = 255


def once(request: Request, prepare: Callable[[], Callable[[], Response]]) -> Response:
    """Honour Idempotency-Key. The receipt commits with the work, so a twin request waits for it, then replays it.

    `prepare` does what is slow and changes nothing, outside the transaction, and returns the work. A refusal raises
    and leaves no receipt, so its key can be used again.
    """
    key = request.headers.get("Idempotency-Key")
    if not key:
        return prepare()()
    if len(key) > _MAX_KEY_LENGTH:
        raise Invalid("Idempotency-Key", f"It may have at most {_MAX_KEY_LENGTH} characters.")
    fingerprint = _fingerprint(request)
    if earlier := receipts.find_receipt(user_of(request), key):
        return _replay(earlier, fingerprint)
    work = prepare()
    with receipts.open_receipt(user_of(request), key, fingerprint) as (receipt, created):
        if not created:
            return _replay(receipt, fingerprint)
        response = work()
        receipts.store_reply(receipt, response.status_code, JSONRenderer().render(response.data).decode())
        return response


def idempotent(view: Callable[..., Response]) -> Callable[..., Response]:
    """For a view with nothing slow to prepare."""

    @wraps(view)
    def wrapper(self: object, request: Request, *args: Any, **kwargs: Any) -> Response:
        return once(request, lambda: partial(view, self, request, *args, **kwargs))

    return wrapper


def _fingerprint(request: Request) -> str:
    """With the server's key, since a plain hash would let the secrets in a body be guessed."""
    sent = json.dumps([request.path, request.data], sort_keys=True)
    return salted_hmac("gputide.receipt", sent, algorithm="sha256").hexdigest()


def _replay(receipt: Receipt, fingerprint: str) -> Response:
    if receipt.fingerprint != fingerprint:
        raise Unrunnable("idempotency_key_reused", "That Idempotency-Key was used for a different request.")
    return Response(json.loads(receipts.read_reply(receipt)), receipt.status)
