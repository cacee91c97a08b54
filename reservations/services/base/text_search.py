"""Comparing text in any letter case, and however its accents are encoded.

Django's `icontains` and `iexact` know only ASCII letters on SQLite, and on PostgreSQL with the C locale.
"""

import re
import unicodedata

from django.db.models import Q


def containing(field: str, text: str) -> Q:
    return Q(**{f"{field}__regex": _pattern(text)})


def equal_to(field: str, text: str) -> Q:
    return Q(**{f"{field}__regex": f"^{_pattern(text)}$"})


def _pattern(text: str) -> str:
    """macOS names files with each accent as a character of its own, and keyboards type them joined to their letters."""
    spellings = {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    patterns = ["".join(map(_in_any_case, spelling)) for spelling in sorted(spellings)]
    return f"({'|'.join(patterns)})"


def _in_any_case(character: str) -> str:
    cases = sorted({character, character.lower(), character.upper()})
    return f"({'|'.join(map(re.escape, cases))})"
