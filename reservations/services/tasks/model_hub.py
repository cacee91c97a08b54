"""Asking the model hub about a model.

It is the hosts that fetch a model's weights. A server that cannot reach the hub still accepts the task, and only knows
less about it.
"""

from dataclasses import dataclass
from http import HTTPStatus

import httpx
import msgspec
from django.conf import settings
from django.core.cache import cache

from gputide.core.units import DAY, MINUTE

_TIMEOUT_SECONDS = 3
_KEEP_LISTING_SECONDS = DAY
_KEEP_LISTING_WITHOUT_SIZE_SECONDS = 5 * MINUTE
# The hub does not tell a private model from one that does not exist.
_STATUSES_OF_NO_PUBLIC_MODEL = (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class Weights:
    total: int | None = None
    """The number of parameters."""


@dataclass(frozen=True)
class Listing:
    """What the hub says of a model, under the hub's own names. The defaults mean that nothing is known."""

    exists: bool = True
    pipeline_tag: str | None = None
    safetensors: Weights | None = None

    @property
    def million_parameters(self) -> float | None:
        if self.safetensors is None or not self.safetensors.total:
            return None
        return round(self.safetensors.total / 1e6, 2)


def look_up(model_name: str) -> Listing:
    """Return a model's listing, from the cache if it is there."""
    if not settings.MODEL_HUB:
        return Listing()
    cache_key = f"hub:{model_name}"
    cached_json = cache.get(cache_key)
    if cached_json is not None:
        return msgspec.json.decode(cached_json, type=Listing)
    listing = _fetch_listing(model_name)
    keep_seconds = _KEEP_LISTING_SECONDS if listing.million_parameters else _KEEP_LISTING_WITHOUT_SIZE_SECONDS
    cache.set(cache_key, msgspec.json.encode(listing).decode(), keep_seconds)
    return listing


def _fetch_listing(model_name: str) -> Listing:
    url = f"{settings.MODEL_HUB.rstrip('/')}/api/models/{model_name}"
    try:
        response = httpx.get(url, timeout=_TIMEOUT_SECONDS, follow_redirects=True)
        if response.status_code in _STATUSES_OF_NO_PUBLIC_MODEL:
            return Listing(exists=False)
        response.raise_for_status()
        return msgspec.json.decode(response.content, type=Listing)
    except (httpx.HTTPError, msgspec.DecodeError):
        return Listing()
