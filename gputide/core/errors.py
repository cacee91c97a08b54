class GputideError(Exception):
    """A failure whose message is written for people: one line with the cause and, if there is one, the next step."""


class InputError(GputideError, ValueError):
    """Something that a person typed or sent cannot be used."""


def shown(text: str) -> str:
    """Quote a person's input for an error message: on one line, printable and short."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
