"""Errors whose messages are shown to people."""

_MAX_QUOTED_CHARACTERS = 80
_ELLIPSIS = "..."


class GputideError(Exception):
    """A failure whose message is written for people: one line with the cause and, if there is one, the next step."""


class InputError(GputideError, ValueError):
    """Something that a person typed or sent cannot be used."""


def shown(text: str) -> str:
    """Quote a person's input for an error message, so that it is short, printable and on one line."""
    if len(text) > _MAX_QUOTED_CHARACTERS:
        text = text[: _MAX_QUOTED_CHARACTERS - len(_ELLIPSIS)] + _ELLIPSIS
    return repr(text)
