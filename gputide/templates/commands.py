"""The placeholders in a template's command, and the check that no user's value can be run as code."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from gputide.core.errors import InputError
from gputide.templates.parameters import Parameter

PLACEHOLDER = re.compile(r"\{(\w+)\}")

# These programs run their first argument that is not an option.
_RUNS_ITS_ARGUMENT = re.compile(
    r"(.*/)?((a|ba|c|da|fi|k|tc|z)?sh|python[\d.]*|perl|ruby|node|Rscript|julia|env|nohup|time|xargs)"
)
_OPTIONS_WITH_A_VALUE = ("-o", "+o", "-O", "-W", "-X")
_BARE_OPTION = re.compile(r"--?\w[\w-]*")
_VARIABLE_ASSIGNMENT = re.compile(r"\w+=")


def check_command(command: Sequence[str], params: Mapping[str, Parameter], *, has_script: bool) -> None:
    """Raise InputError if a placeholder is unknown, could be run as code, or could leave an option with no value."""
    if not command[0] or command[0].startswith("-"):
        raise InputError("The command's first word must name a program.")
    for previous, word, may_be_code in _walk_words(command):
        for name in PLACEHOLDER.findall(word):
            if name == "script" and has_script:
                continue
            placeholder = "{" + name + "}"
            if name not in params:
                raise InputError(f"The command has {placeholder}, but there is no such parameter or script.")
            if may_be_code and params[name].type in ("text", "model"):
                advice = 'Pass it as an argument: ["sh", "-c", \'run "$1"\', "sh", "{name}"].'
                raise InputError(f"{placeholder} would let a user's value be run as a command. {advice}")
            if params[name].optional and word == placeholder and _BARE_OPTION.fullmatch(previous):
                raise InputError(f"With no value for {name}, {previous} would stand alone. Write {previous}={word}.")


def _walk_words(command: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """For each word, yield the word before it, the word itself, and whether it may be run as a program or as code.

    That is so for the first word, and for the words after an interpreter up to the first that is not an option.
    """
    expects_code = True
    follows_inline_code = False
    for previous, word in pairwise(["", *command]):
        yield previous, word, expects_code
        follows_option = previous.startswith("-")
        is_option = word.startswith(("-", "+")) or previous in _OPTIONS_WITH_A_VALUE
        sets_variable = bool(_VARIABLE_ASSIGNMENT.match(word)) and not follows_option
        # In `sh -c CODE sh ARGUMENT`, the second `sh` is only the shell's $0.
        is_interpreter = bool(_RUNS_ITS_ARGUMENT.fullmatch(word)) and not follows_inline_code
        follows_inline_code = expects_code and follows_option and not is_option and not is_interpreter
        if is_interpreter:
            expects_code = True
        elif not is_option and not sets_variable:
            expects_code = False
