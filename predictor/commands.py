"""Reading a job's program, variant and parameters from its command line, for users who describe nothing."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import PurePosixPath

_MAX_WORDS = 500
_MAX_PROGRAM_WORDS = 3
_MAX_PARAMS = 16
_MAX_VALUE_CHARACTERS = 100
_MAX_NUMBER = 1e18

_WRAPPERS = {"env", "exec", "nohup", "time", "uv", "poetry", "pipenv", "pixi", "run"}
_ASSIGNMENT = re.compile(r"\w+=")
_PYTHON = re.compile(r"\Apython[\d.]*\Z")
_SHELL = re.compile(r"(ba|da|z)?sh")
_SHELL_COMMAND_FLAG = re.compile(r"-\w*c")
_SHELL_OPERATOR_CHARACTERS = "&|;()<>"
_SCRIPT = re.compile(r"[^\s=-][^=\n]*\.(py|sh|r|jl|js|m|pl|lua|ipynb)", re.IGNORECASE)
_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z_-]*")
# This matches `-n`, `--name` and `--name=value`, and Hydra's `name=value` with up to two leading plus signs.
_OPTION = re.compile(r"(?:--?|\+{0,2}(?=[\w.-]+=))(?P<name>[A-Za-z][\w.-]{0,60})(?:=(?P<value>.*))?", re.DOTALL)
_URL_CREDENTIALS_OR_QUERY = re.compile(r"//[^/]*@|\?.*")

# These are the units of work, in order of preference, with the ways in which options spell them.
_WORK_SPELLINGS = {
    "epochs": "epochs?",
    "steps": "steps|timesteps|iters|iterations|updates",
    "episodes": "episodes",
    "rounds": "rounds",
    "trials": "trials",
    "samples": "samples",
    "frames": "frames",
}
# Any other prefix than these, as in warmup_steps, makes an ordinary parameter.
_WORK_OPTIONS = {
    unit: re.compile(rf"(.*\.)?((max|num|n|nb|total)_)?(train(ing)?_)?({spellings})")
    for unit, spellings in _WORK_SPELLINGS.items()
}
_VARIANT_OPTIONS = (
    "model",
    "model_name",
    "model_id",
    "model_name_or_path",
    "arch",
    "architecture",
    "backbone",
    "config",
    "config_name",
    "cfg",
)
# These options say nothing about run time, differ in every run, or must not be kept.
_IGNORED_OPTIONS = re.compile(
    r"(.*[._])?(seed|port|token|key|secret|password|tag|(out(put)?|log|save)(_?dir|_path)?)"
    r"|((.*[._])?(run|exp|experiment|job|wandb)_)?(id|name)|o"
)


@dataclass(frozen=True)
class Reading:
    """What a command line says about a job."""

    program: str
    variant: str
    work: tuple[str, float] | None
    """The unit of the work, and its amount."""
    params: dict[str, float | str]


def read(command: Sequence[str]) -> Reading:
    words = _strip_wrappers(command[:_MAX_WORDS])
    program_words, arguments = _split_program(words)
    options = dict(_parse_options(arguments))
    variant = _pop_variant(options)
    work = _pop_work(options)
    params = [(name, value) for name, value in options.items() if not _IGNORED_OPTIONS.fullmatch(name)]
    return Reading(" ".join(program_words), variant, work, dict(params[:_MAX_PARAMS]))


def _strip_wrappers(command: Sequence[str]) -> list[str]:
    """Remove the words that only start the program, such as `env A=1`, `uv run` and `sh -c`."""
    words = list(dropwhile(_is_wrapper, command)) or list(command)
    if words[0].startswith("-"):
        # These are a wrapper's own options, which end where a Python or a script is named.
        words = list(dropwhile(lambda word: not _is_python_or_script(word), words)) or words
    if _is_shell_line(words):
        main_command = _main_shell_command(words[2])
        if main_command:
            return _strip_wrappers(main_command[:_MAX_WORDS])
    return words


def _is_wrapper(word: str) -> bool:
    return word in _WRAPPERS or bool(_ASSIGNMENT.match(word))


def _is_python_or_script(word: str) -> bool:
    return bool(_PYTHON.fullmatch(word) or _SCRIPT.fullmatch(word))


def _is_shell_line(words: Sequence[str]) -> bool:
    if len(words) < 3:
        return False
    return bool(_SHELL.fullmatch(PurePosixPath(words[0]).name) and _SHELL_COMMAND_FLAG.fullmatch(words[1]))


def _main_shell_command(line: str) -> list[str]:
    """Return the command of a shell line that does the work: the longest, preferring those that name a script."""

    def is_operator(word: str) -> bool:
        return not word.strip(_SHELL_OPERATOR_CHARACTERS)

    def rank(command: list[str]) -> tuple[bool, int]:
        names_script = any(_SCRIPT.fullmatch(word) for word in command)
        return names_script, len(command)

    lexer = shlex.shlex(line.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        commands = [list(words) for are_operators, words in groupby(lexer, is_operator) if not are_operators]
    except ValueError:
        return []
    return max(commands, key=rank, default=[])


def _split_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the words that name the program, and its arguments. A launcher's own options count as arguments too."""
    executable = _PYTHON.sub("python", PurePosixPath(words[0]).name)
    program_words = [executable]
    launcher_options = []
    arguments = words[1:]
    for index, word in enumerate(arguments):
        follows_flag = index > 0 and arguments[index - 1] in ("-m", "-c")
        is_module_or_code = follows_flag and executable in ("python", "torchrun")
        if is_module_or_code or _SCRIPT.fullmatch(word):
            program_words.append(word.removeprefix("./"))
            options_end = index - 1 if is_module_or_code else index
            launcher_options = [option for option in arguments[:options_end] if option != "-u"]
            arguments = arguments[index + 1 :]
            break
    while arguments and _SUBCOMMAND.fullmatch(arguments[0]) and len(program_words) < _MAX_PROGRAM_WORDS:
        program_words.append(arguments.pop(0))
    # The "--" keeps the launcher's last flag from taking the program's first argument as its value.
    return program_words, [*launcher_options, "--", *arguments]


def _parse_options(arguments: list[str]) -> Iterator[tuple[str, float | str]]:
    """Yield names and values. A flag has the value "on", and a positional argument is named by its position."""
    name_awaiting_value = ""
    position = 0
    for word in [*arguments, "--"]:
        option = _OPTION.fullmatch(word)
        if name_awaiting_value:
            name = name_awaiting_value
            name_awaiting_value = ""
            is_next_option = word == "--" or (option is not None and word.startswith("-"))
            if not is_next_option:
                yield name, _parse_value(word)
                continue
            yield name, "on"
        if option:
            name = option["name"].lower().replace("-", "_")
            if option["value"] is None:
                name_awaiting_value = name
            else:
                yield name, _parse_value(option["value"])
        elif word != "--":
            position += 1
            yield f"argument_{position}", _parse_value(word)


def _parse_value(text: str) -> float | str:
    """Return a finite number, or else a short text without the parts of a URL that may be secret."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if abs(number) < _MAX_NUMBER:
        return number
    return _URL_CREDENTIALS_OR_QUERY.sub("", text)[:_MAX_VALUE_CHARACTERS]


def _pop_variant(options: dict[str, float | str]) -> str:
    for name in _VARIANT_OPTIONS:
        if name in options:
            # A variant such as 50 has been parsed as the number 50.0.
            return str(options.pop(name)).removesuffix(".0")
    return ""


def _pop_work(options: dict[str, float | str]) -> tuple[str, float] | None:
    for unit, pattern in _WORK_OPTIONS.items():
        for name, value in options.items():
            if pattern.fullmatch(name) and isinstance(value, float) and value > 0:
                del options[name]
                return unit, value
    return None
