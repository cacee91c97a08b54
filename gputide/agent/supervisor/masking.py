"""Keeping a task's secrets out of its log, before that is written anywhere."""

import re
from collections.abc import Iterable

_MASK = b"[secret]"
_SHORTEST_LINE = 8


class Masker:
    """A secret may be split between two reads, so whatever could be the beginning of one is held back."""

    def __init__(self, secrets: Iterable[str]) -> None:
        whole = {secret.strip().encode() for secret in secrets} - {b""}
        # A program that prints several lines may indent each, or change their endings.
        lines = {line.strip() for secret in whole for line in secret.splitlines()}
        self._secrets = sorted(whole | {line for line in lines if len(line) >= _SHORTEST_LINE}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        if not self._secrets:
            return data
        text = self._held + data
        unsure = min(_beginning(secret, text) for secret in self._secrets)
        for match in self._pattern.finditer(text):
            if match.start() < unsure < match.end():
                unsure = match.start()
        self._held = text[unsure:]
        return self._pattern.sub(_MASK, text[:unsure])

    def rest(self) -> bytes:
        return self._held and self._pattern.sub(_MASK, self._held)


def _beginning(secret: bytes, text: bytes) -> int:
    """From where the end of `text` is the start of `secret`. Its length if from nowhere."""
    position = max(0, len(text) - len(secret) + 1)
    while (position := text.find(secret[:1], position)) >= 0 and not secret.startswith(text[position:]):
        position += 1
    return len(text) if position < 0 else position
