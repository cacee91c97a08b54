"""Turning people's text files into text."""

from gputide.core.errors import InputError

# PowerShell's `>` writes UTF-16, Notepad may add a byte-order mark to UTF-8, and Excel saves CSV as Windows-1252.
# The library tries `utf_16` only on a file that begins with a byte-order mark, of either order.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode(data: bytes, name: str = "The file") -> str:
    """Return the text of a file, without its byte-order mark. If no encoding fits, the InputError says `name`."""
    # The import is slow, and the idle agent and most commands decode nothing.
    import charset_normalizer

    # With an empty sample the library does not judge how natural the text looks, which it gets wrong for short files.
    # So bytes that are valid UTF-8 are always read as UTF-8, whatever the file declares about itself.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False
    )
    match = matches.best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
