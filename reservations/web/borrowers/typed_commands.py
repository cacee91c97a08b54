"""Reading the command that someone has typed into a page. No shell ever sees it."""

import re
import shlex

from gputide.core.errors import InputError

_QUOTED_OR_ESCAPED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"\A\s*\w+=|[|&;<>`]+|\$\(")
_VARIABLE = re.compile(r"\$(\w+|\{\w+\}?)")
_WILDCARD_OR_HOME = re.compile(r"\*|(?<!\S)~|(?<==)~(?=/)")
_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")


def split_command(line: str) -> list[str]:
    """Split a command into words, and refuse whatever a shell would act on or expand."""
    try:
        words = shlex.split(line.replace("\r\n", "\n"))
    except ValueError:
        raise InputError("A quotation mark is not closed, or the line ends in a backslash.") from None
    unquoted_line = _QUOTED_OR_ESCAPED.sub("_", line)
    if match := _SHELL_SYNTAX.search(unquoted_line):
        raise InputError(f"No shell reads this line, so {match[0].strip()} would do nothing. Write it as sh -c '…'.")
    match = _VARIABLE.search(unquoted_line) or _WILDCARD_OR_HOME.search(unquoted_line)
    if not match and not any(map(_SHELL.fullmatch, words)):
        match = _find_variable_in_double_quotes(line)
    if match:
        raise InputError(
            f"No shell reads this line, so {match[0]} would not be expanded. Write it as sh -c '…', or put that word "
            "in single quotes to pass it as it is."
        )
    return words


def _find_variable_in_double_quotes(line: str) -> re.Match[str] | None:
    double_quoted = [part for part in _QUOTED_OR_ESCAPED.findall(line) if part.startswith('"')]
    return _VARIABLE.search(_ESCAPED.sub("_", " ".join(double_quoted)))
