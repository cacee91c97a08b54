"""What the model hub says of a model. Hosts fetch the weights, so a server that cannot reach it only knows less."""

from contextlib import suppress
from dataclasses import dataclass

import httpx
import msgspec
from django.conf import settings
from django.core.cache import cache

from gputide.core.units import DAY, MINUTE

_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class Weights:
    total: int | None = None


@dataclass(frozen=True)
class Listing:
    exists: bool = True
    pipeline_tag: str | None = None
    safetensors: Weights | None = None

    @property
    def million_parameters(self) -> float | None:
        return round(total / 1e6, 2) if self.safetensors and (total := self.safetensors.total) else None


def listing(name: str) -> Listing:
    if not settings.MODEL_HUB:
        return Listing()
    key = f"hub:{name}"
    if (text := cache.get(key)) is not None:
        return msgspec.json.decode(text, type=Listing)
    found = _ask(name)
    cache.set(key, msgspec.json.encode(found).decode(), DAY if found.million_parameters else 5 * MINUTE)
    return found


def _ask(name: str) -> Listing:
    with suppress(httpx.HTTPError, msgspec.DecodeError):
        address = f"{settings.MODEL_HUB.rstrip('/')}/api/models/{name}"
        response = httpx.get(address, timeout=_TIMEOUT_SECONDS, follow_redirects=True)
        if response.status_code in (401, 404):  # it does not tell a private model from none
            return Listing(exists=False)
        return msgspec.json.decode(response.raise_for_status().content, type=Listing)
    return Listing()
