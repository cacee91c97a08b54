"""The Idempotency-Key header, with which a client can safely send a POST again."""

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

Work = Callable[[], Response]

_MAX_KEY_LENGTH = 255


def once(request: Request, prepare: Callable[[], Work]) -> Response:
    """Do a request's work once for each Idempotency-Key, and replay the first reply after that.

    `prepare` runs outside the transaction. It does what is slow and changes nothing, and returns the work. A refusal
    raises and leaves no receipt, so its key can be used again.
    """
    key = request.headers.get("Idempotency-Key")
    if not key:
        work = prepare()
        return work()
    if len(key) > _MAX_KEY_LENGTH:
        raise Invalid("Idempotency-Key", f"It may have at most {_MAX_KEY_LENGTH} characters.")
    user = user_of(request)
    fingerprint = _fingerprint(request)
    if earlier_receipt := receipts.find_receipt(user, key):
        return _replay(earlier_receipt, fingerprint)
    work = prepare()
    with receipts.open_receipt(user, key, fingerprint) as (receipt, is_new):
        if not is_new:
            return _replay(receipt, fingerprint)
        response = work()
        body = JSONRenderer().render(response.data).decode()
        receipts.store_reply(receipt, response.status_code, body)
        return response


def idempotent(view: Callable[..., Response]) -> Callable[..., Response]:
    """Honour the Idempotency-Key in a view's method that has nothing slow to prepare."""

    @wraps(view)
    def wrapper(self: object, request: Request, *args: Any, **kwargs: Any) -> Response:
        work = partial(view, self, request, *args, **kwargs)
        return once(request, prepare=lambda: work)

    return wrapper


def _fingerprint(request: Request) -> str:
    """Hash a request with the server's key, because a plain hash would let the secrets in its body be guessed."""
    path_and_body = json.dumps([request.path, request.data], sort_keys=True)
    return salted_hmac("gputide.receipt", path_and_body, algorithm="sha256").hexdigest()


def _replay(receipt: Receipt, fingerprint: str) -> Response:
    if receipt.fingerprint != fingerprint:
        raise Unrunnable("idempotency_key_reused", "That Idempotency-Key was used for a different request.")
    return Response(json.loads(receipts.read_reply(receipt)), status=receipt.status)
