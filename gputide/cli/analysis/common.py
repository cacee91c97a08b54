"""What the commands for analysis share: their libraries, reading a history, and choosing and comparing methods."""

import importlib.util
from collections.abc import Collection, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

from gputide.cli import terminal
from gputide.cli.terminal import say
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.history import loading
from gputide.core.tables.reading import Source
from gputide.core.units import counted

_MAX_LISTED_COLUMNS = 10


def require_predictor() -> None:
    """Raise an error that says what to install, unless the predictor can be imported."""
    if not all(importlib.util.find_spec(package) for package in ("numpy", "scipy", "xgboost")):
        raise GputideError("This needs the predictor's libraries. Install them with: pip install 'gputide[server]'")


def read_history(path: Path, zone: tzinfo = UTC) -> loading.History:
    """Read a history file, and say which parts of it are not used."""
    history = loading.read(Source.open(path, zone))
    for problem in history.problems:
        say(f"Skipped: {problem}")
    if history.unfinished:
        say(f"Left out {counted(history.unfinished, 'job')} that had not ended or never ran.")
    report_unused_columns(path, history.unknown_columns)
    return history


def report_unused_columns(path: Path, columns: Sequence[str]) -> None:
    if columns:
        names = ", ".join(shown(column) for column in columns[:_MAX_LISTED_COLUMNS])
        say(f"Columns of {path.name} that are not used: {names}. Name an input work_units or param.NAME.")


def resolve_names(typed_names: Sequence[str], known_names: Collection[str], *, noun: str) -> list[str]:
    """Return the known names that a person means, each once. The word `all` stands for all of them.

    Letter case and punctuation are ignored, so that a paper's own spelling works.
    """
    name_by_key = {_letters_and_digits(name): name for name in known_names}
    names: list[str] = []
    for typed_name in typed_names:
        key = _letters_and_digits(typed_name)
        if key == "all":
            names += known_names
        elif key in name_by_key:
            names.append(name_by_key[key])
        else:
            raise InputError(f"There is no {noun} {shown(typed_name)} here. There are: {', '.join(known_names)}.")
    return list(dict.fromkeys(names))


def _letters_and_digits(name: str) -> str:
    return "".join(character for character in name.lower() if character.isalnum())


def print_json_results(results: Sequence[Any]) -> None:
    """Print a single result by itself, or several as a list under the key `results`."""
    terminal.print_json(results[0] if len(results) == 1 else {"results": results})
