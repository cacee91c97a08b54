import hashlib
import json
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db import transaction
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api.authentication import user_of
from reservations.models import Receipt
from reservations.services.errors import Invalid, Unrunnable

_MAX_KEY_LENGTH = 255


def idempotent(view: Callable[..., Response]) -> Callable[..., Response]:
    """Honour Idempotency-Key. The receipt commits with the work, so a twin request waits for it, then replays it.

    A refusal raises and leaves no receipt, so its key can be used again.
    """

    @wraps(view)
    def wrapper(self: object, request: Request, *args: Any, **kwargs: Any) -> Response:
        key = request.headers.get("Idempotency-Key")
        if not key:
            return view(self, request, *args, **kwargs)
        if len(key) > _MAX_KEY_LENGTH:
            raise Invalid("Idempotency-Key", f"It may have at most {_MAX_KEY_LENGTH} characters.")
        fingerprint = hashlib.sha256(json.dumps([request.path, request.data], sort_keys=True).encode()).hexdigest()
        with transaction.atomic():
            receipt, created = Receipt.objects.get_or_create(
                user=user_of(request), key=key, defaults={"fingerprint": fingerprint}
            )
            if receipt.fingerprint != fingerprint:
                raise Unrunnable("idempotency_key_reused", "That Idempotency-Key was used for a different request.")
            if not created:
                return Response(json.loads(receipt.body), receipt.status)
            response = view(self, request, *args, **kwargs)
            receipt.status, receipt.body = response.status_code, JSONRenderer().render(response.data).decode()
            receipt.save()
            return response

    return wrapper
