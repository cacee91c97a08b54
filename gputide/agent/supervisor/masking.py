"""Removing a task's secrets from its log, before the log is written anywhere."""

import re
from collections.abc import Iterable

_MASK = b"[secret]"
_MIN_MASKED_LINE_BYTES = 8


class Masker:
    """Masks secrets in a stream. A secret may be split between two reads, so whatever could begin one is kept back."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = _texts_to_mask(secrets)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._pending = b""

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes of the stream, and return the masked bytes that are safe to write now."""
        if not self._secrets:
            return data
        text = self._pending + data
        safe_end = min(_start_of_partial_secret(secret, text) for secret in self._secrets)
        for match in self._pattern.finditer(text):
            if match.start() < safe_end < match.end():
                safe_end = match.start()
        self._pending = text[safe_end:]
        return self._pattern.sub(_MASK, text[:safe_end])

    def finish(self) -> bytes:
        """Return the masked bytes that were kept back, once the stream has ended."""
        if not self._pending:
            return b""
        return self._pattern.sub(_MASK, self._pending)


def _texts_to_mask(secrets: Iterable[str]) -> list[bytes]:
    """Return the secrets and their long lines, longest first.

    The lines are masked separately because a program that prints them may indent them or change their endings.
    """
    texts = set()
    for secret in secrets:
        encoded = secret.strip().encode()
        if encoded:
            texts.add(encoded)
        lines = [line.strip() for line in encoded.splitlines()]
        texts.update(line for line in lines if len(line) >= _MIN_MASKED_LINE_BYTES)
    return sorted(texts, key=len, reverse=True)


def _start_of_partial_secret(secret: bytes, text: bytes) -> int:
    """Return the position from which the rest of `text` is the beginning of `secret`, or else the length of `text`."""
    first_byte = secret[:1]
    earliest_start = max(0, len(text) - len(secret) + 1)
    position = text.find(first_byte, earliest_start)
    while position >= 0:
        if secret.startswith(text[position:]):
            return position
        position = text.find(first_byte, position + 1)
    return len(text)
