"""Reading the bodies of requests, and choosing the format of replies."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import IO, Any

import msgspec
from django.http import HttpRequest
from rest_framework.exceptions import ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import JSONParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from gputide.core import streams


def content_length(request: HttpRequest) -> int:
    return int(request.headers.get("Content-Length") or 0)


def body_as_file(request: HttpRequest) -> IO[bytes]:
    """Return the body of a request that may be too large to hold in memory."""
    return streams.as_file(iter(partial(request.read, streams.BLOCK_BYTES), b""))


class JsonParser(JSONParser):
    """Parse JSON strictly. A database would not take NaN, a number that overflows or broken Unicode."""

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping | None = None) -> Any:
        try:
            return msgspec.json.decode(stream.read())
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ParseError(f"The body is not valid JSON: {error}") from None
        except RecursionError:
            raise ParseError("The body is nested too deeply.") from None


class IgnoreAccept(DefaultContentNegotiation):
    """Ignore the Accept header.

    Each route has one format. A client that asks for text/plain should still get the log, or the error.
    """

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
