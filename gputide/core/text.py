def decode(data: bytes) -> str:
    """A text file as people's tools save it. PowerShell's `>` writes UTF-16, and Notepad may add a mark to UTF-8."""
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
