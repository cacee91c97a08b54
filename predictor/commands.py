"""What a command line says about a job, for users who describe nothing."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import PurePosixPath

_MAX_WORDS, _MAX_PARAMS, _MAX_TEXT, _MAX_NUMBER = 500, 16, 100, 1e18
_WRAPPERS = {"env", "exec", "nohup", "time", "uv", "poetry", "pipenv", "pixi", "run"}
_PYTHON = re.compile(r"\Apython[\d.]*\Z")
_SHELL = re.compile(r"(ba|da|z)?sh")
_SCRIPT = re.compile(r"[^\s=-][^=\n]*\.(py|sh|r|jl|js|m|pl|lua|ipynb)", re.IGNORECASE)
_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z_-]*")
_OPTION = re.compile(r"(?:--?|\+{0,2}(?=[\w.-]+=))([A-Za-z][\w.-]{0,60})(?:=(.*))?", re.DOTALL)
# In order of preference. Any other prefix, as in warmup_steps, makes an ordinary parameter.
_WORK = {
    unit: re.compile(rf"(.*\.)?((max|num|n|nb|total)_)?(train(ing)?_)?({spellings})")
    for unit, spellings in {
        "epochs": "epochs?",
        "steps": "steps|timesteps|iters|iterations|updates",
        **{unit: unit for unit in ("episodes", "rounds", "trials", "samples", "frames")},
    }.items()
}
_VARIANTS = (
    *("model", "model_name", "model_id", "model_name_or_path", "arch", "architecture", "backbone"),
    *("config", "config_name", "cfg"),
)
# These say nothing about run time, differ in every run, or must not be kept.
_IGNORED = re.compile(
    r"(.*[._])?(seed|port|token|key|secret|password|tag|(out(put)?|log|save)(_?dir|_path)?)"
    r"|((.*[._])?(run|exp|experiment|job|wandb)_)?(id|name)|o"
)


@dataclass(frozen=True)
class Reading:
    program: str
    variant: str
    work: tuple[str, float] | None
    """Its unit, and how many."""
    params: dict[str, float | str]


def read(command: Sequence[str]) -> Reading:
    words = _unwrapped(command[:_MAX_WORDS])
    names, arguments = _split(words)
    options = dict(_options(arguments))
    variant = next((str(options.pop(name)) for name in _VARIANTS if name in options), "")
    work = _take_work(options)
    params = [(name, value) for name, value in options.items() if not _IGNORED.fullmatch(name)]
    return Reading(" ".join(names), variant.removesuffix(".0"), work, dict(params[:_MAX_PARAMS]))


def _unwrapped(command: Sequence[str]) -> list[str]:
    """Without what only starts the program. Of a shell line's commands, the longest is taken to be the work."""
    words = list(dropwhile(lambda word: word in _WRAPPERS or re.match(r"\w+=", word), command)) or list(command)
    if words[0].startswith("-"):  # a wrapper's own options, which end where a Python or a script is named
        words = list(dropwhile(lambda word: not (_PYTHON.fullmatch(word) or _SCRIPT.fullmatch(word)), words)) or words
    if len(words) > 2 and _SHELL.fullmatch(PurePosixPath(words[0]).name) and re.fullmatch(r"-\w*c", words[1]):
        lexer = shlex.shlex(words[2].replace("\n", ";"), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            parts = [list(part) for ends, part in groupby(lexer, lambda word: not word.strip("&|;()<>")) if not ends]
        except ValueError:
            return words
        if parts:
            return _unwrapped(max(parts, key=lambda part: (any(map(_SCRIPT.fullmatch, part)), len(part)))[:_MAX_WORDS])
    return words


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """The words that name the program, and its arguments. A launcher's own options count as arguments too."""
    program, rest = _PYTHON.sub("python", PurePosixPath(words[0]).name), words[1:]
    names, before = [program], []
    for index, word in enumerate(rest):
        is_named_by_option = index and rest[index - 1] in ("-m", "-c") and program in ("python", "torchrun")
        if is_named_by_option or _SCRIPT.fullmatch(word):
            names.append(word.removeprefix("./"))
            before, rest = rest[: index - bool(is_named_by_option)], rest[index + 1 :]
            break
    while rest and _SUBCOMMAND.fullmatch(rest[0]) and len(names) < 3:
        names.append(rest.pop(0))
    return names, [*(word for word in before if word != "-u"), "--", *rest]


def _options(arguments: list[str]) -> Iterator[tuple[str, float | str]]:
    waiting, position = "", 0
    for word in [*arguments, "--"]:
        option = _OPTION.fullmatch(word)
        if waiting:
            is_flag = word == "--" or (option and word.startswith("-"))
            yield waiting, "on" if is_flag else _value(word)
            waiting = ""
            if not is_flag:
                continue
        if option:
            name = option[1].lower().replace("-", "_")
            if option[2] is None:
                waiting = name
            else:
                yield name, _value(option[2])
        elif word != "--":
            position += 1
            yield f"argument_{position}", _value(word)


def _value(text: str) -> float | str:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if abs(number) < _MAX_NUMBER else re.sub(r"//[^/]*@|\?.*", "", text)[:_MAX_TEXT]


def _take_work(options: dict[str, float | str]) -> tuple[str, float] | None:
    for unit, spellings in _WORK.items():
        for name, value in options.items():
            if spellings.fullmatch(name) and isinstance(value, float) and value > 0:
                del options[name]
                return unit, value
    return None
