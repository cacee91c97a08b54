"""A template's definition, which is TOML, and what it makes of a user's values."""

import math
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from itertools import pairwise
from typing import Annotated, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from gputide.core.errors import InputError, shown
from gputide.core.images import registry_of
from gputide.core.limits import MAX_LABEL
from gputide.core.protocol import HUB_NAME
from gputide.core.requirements import Requirements

Value = bool | int | float | str
_T = TypeVar("_T")
Type = Literal["integer", "number", "boolean", "choice", "text", "model"]
Count = Annotated[int, Meta(ge=1, lt=2**31)]

VIDEO_FACTS = ("frames", "height", "videos")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# These run their first argument that is no option.
_RUNS_CODE = re.compile(
    r"(.*/)?((a|ba|c|da|fi|k|tc|z)?sh|python[\d.]*|perl|ruby|node|Rscript|julia|env|nohup|time|xargs)"
)
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MAX_NUMBER = 1e15


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    type: Type
    label: str = ""
    help: str = ""
    default: Value | None = None
    optional: bool = False
    """With no value, the command's words that name it are left out."""
    min: float | None = None
    max: float | None = None
    choices: list[str] = []
    flag: str = ""
    """For a boolean: the word to pass when it is true, in place of `true` and `false`."""
    task: str = ""
    """For a model: what the hub must list it as."""

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.optional

    def parse(self, given: Value) -> Value:
        """From JSON, or from text as a form or a command line has it."""
        text = str(given).removesuffix(".0") if isinstance(given, float) else str(given)
        if self.type in ("integer", "number"):
            return self._number(text)
        if self.type == "boolean":
            if text.lower() not in _TRUTHS:
                raise InputError(f"{shown(text)} is neither true nor false.")
            return _TRUTHS[text.lower()]
        if self.type == "choice" and text not in self.choices:
            raise InputError(f"{shown(text)} is not one of {', '.join(self.choices)}.")
        if self.type == "model" and not re.match(HUB_NAME, text, re.ASCII):
            raise InputError(f"{shown(text)} is not a model's name on the hub, such as facebook/detr-resnet-50.")
        if len(text) > MAX_LABEL or "\0" in text:
            raise InputError(f"It may have at most {MAX_LABEL} characters, and no NUL.")
        return text

    def _number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        least, most = -_MAX_NUMBER if self.min is None else self.min, _MAX_NUMBER if self.max is None else self.max
        if not least <= number <= most or (self.type == "integer" and not number.is_integer()):
            ends = (f" {word} {end:g}" for word, end in (("from", self.min), ("up to", self.max)) if end is not None)
            raise InputError(f"{shown(text)} is not a {'whole ' * (self.type == 'integer')}number{''.join(ends)}.")
        return int(number) if self.type == "integer" else number


class Defaults(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Fields of a task's body, which the borrower may change."""

    gpus: Annotated[int, Meta(ge=1, le=256)] | None = None
    min_gpu_memory_mib: Count | None = None
    cpus: Count | None = None
    memory_mib: Count | None = None
    network: bool | None = None
    resumable: bool | None = None


class Definition(Struct, frozen=True, forbid_unknown_fields=True):
    title: Annotated[str, Meta(min_length=1, max_length=200)]
    command: Annotated[list[Annotated[str, Meta(pattern=r"^[^\x00]*$")]], Meta(min_length=1)]
    description: str = ""
    image: Annotated[str, Meta(max_length=500)] = ""
    requirements: list[str] = []
    reads_videos: bool = False
    work_units: str = ""
    """Parameters, facts of the videos and numbers, joined by * and /."""
    variant: str = ""
    """The name of a parameter."""
    defaults: Defaults = Defaults()
    params: dict[Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,49}$")], Parameter] = {}

    def values(self, given: Mapping[str, Value]) -> dict[str, Value]:
        if unknown := next((name for name in given if name not in self.params), None):
            raise InputError(f"It has no parameter {shown(unknown)}. It has: {', '.join(self.params) or 'none'}.")
        values = {}
        for name, parameter in self.params.items():
            if (value := given.get(name, parameter.default)) is None:
                if parameter.is_required:
                    raise InputError(f"{name}: It needs a value.")
                continue
            try:
                values[name] = parameter.parse(value)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            begins_a_word = any(word.startswith(f"{{{name}}}") for word in self.command)
            if parameter.type == "text" and begins_a_word and str(values[name]).startswith("-"):
                raise InputError(f"{name}: It may not begin with -, or the program would take it for an option.")
        return values

    def command_for(self, values: Mapping[str, Value], script: str) -> list[str]:
        """A value stays within its one argument, and is never read again for placeholders."""
        texts = {"script": script}
        for name, value in values.items():
            if not (flag := self.params[name].flag):
                texts[name] = str(value).lower() if isinstance(value, bool) else str(value)
            elif value:
                texts[name] = flag
        return [
            _PLACEHOLDER.sub(lambda match: texts[match[1]], word)
            for word in self.command
            if all(name in texts for name in _PLACEHOLDER.findall(word))
        ]

    @property
    def factors(self) -> list[tuple[str, int]]:
        """Of the rule for work, each with its exponent."""
        terms = re.findall(r"([*/])([^*/]*)", f"*{self.work_units}") if self.work_units else []
        return [(term.strip(), -1 if operator == "/" else 1) for operator, term in terms]

    def work(self, known: Mapping[str, Value]) -> float | None:
        """A parameter that has no value counts as 1."""
        amounts = [(float(term if _is_number(term) else known.get(term, 1)), power) for term, power in self.factors]
        if not amounts or any(amount <= 0 for amount, _ in amounts):
            return None
        work = math.prod(amount if power > 0 else 1 / amount for amount, power in amounts)
        return work if 0 < work < math.inf else None


class Template(Struct, frozen=True):
    name: str
    definition: Definition
    script: str = ""
    """A program to put in the task's folder, where the command names it as {script}."""


def parse(text: str, *, has_script: bool) -> Definition:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid TOML: {error}.") from None
    for name, parameter in params.items() if isinstance(params := table.get("params"), dict) else ():
        _convert(parameter, Parameter, f"The parameter {shown(name)}")  # msgspec would not say which it is
    definition = _convert(table, Definition, "The definition")
    _check_params(definition)
    _check_command(definition, has_script=has_script)
    _check_software(definition)
    return definition


def shipped() -> dict[str, Template]:
    texts = shipped_texts().items()
    return {name: Template(name, parse(text, has_script=True), script) for name, (text, script) in texts}


def shipped_texts() -> dict[str, list[str]]:
    """By name, the definition and the script."""
    folder = files("gputide.templates") / "shipped"
    stems = sorted(path.name.removesuffix(".toml") for path in folder.iterdir() if path.name.endswith(".toml"))
    return {
        stem.replace("_", "-"): [(folder / f"{stem}.{suffix}").read_text(encoding="utf-8") for suffix in ("toml", "py")]
        for stem in stems
    }


def _convert(table: object, kind: type[_T], subject: str) -> _T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        types = f" The types are {', '.join(get_args(Type))}." if str(error).endswith("$.type`") else ""
        raise InputError(f"{subject} is not valid. {str(error).replace('$.', '')[:300]}.{types}") from None


def _check_params(definition: Definition) -> None:
    params, facts = definition.params, VIDEO_FACTS if definition.reads_videos else ()
    for name, parameter in params.items():
        if name in ("script", *facts):
            raise InputError(f"No parameter may be named {name}.")
        if (parameter.type == "choice") != bool(parameter.choices) or (parameter.flag and parameter.type != "boolean"):
            raise InputError(f"{name}: A choice, and nothing else, has choices. Only a boolean has a flag.")
        if parameter.min is not None and parameter.max is not None and parameter.min > parameter.max:
            raise InputError(f"{name}: Its min is above its max.")
        try:
            if parameter.default is not None:
                parameter.parse(parameter.default)
        except InputError as error:
            raise InputError(f"The default of {name}: {error}") from None
    numbers = [*facts, *(name for name, parameter in params.items() if parameter.type in ("integer", "number"))]
    for term, _ in definition.factors:
        if term not in numbers and not _is_number(term):
            raise InputError(f"work_units has {shown(term)}. It may join numbers and {numbers} with * and /.")
    if definition.variant and definition.variant not in params:
        raise InputError(f"variant names {shown(definition.variant)}, which is no parameter.")


def _check_command(definition: Definition, *, has_script: bool) -> None:
    command, params = definition.command, definition.params
    if not command[0] or command[0].startswith("-"):
        raise InputError("The command's first word must name a program.")
    awaits_code, follows_line = True, False
    for earlier, word in pairwise(["", *command]):
        for name in (name for name in _PLACEHOLDER.findall(word) if not (name == "script" and has_script)):
            if name not in params:
                raise InputError(f"The command has {{{name}}}, but there is no such parameter or script.")
            if awaits_code and params[name].type in ("text", "model"):
                example = 'Pass it as an argument: ["sh", "-c", \'run "$1"\', "sh", "{name}"].'
                raise InputError(f"{{{name}}} would let a user's value be run as a command. {example}")
            if params[name].optional and word == f"{{{name}}}" and re.fullmatch(r"--?\w[\w-]*", earlier):
                raise InputError(f"With no value for {name}, {earlier} would stand alone. Write {earlier}={word}.")
        is_option = word.startswith(("-", "+")) or earlier in ("-o", "+o", "-O", "-W", "-X")
        is_setting = re.match(r"\w+=", word) and not earlier.startswith("-")
        runs_code = _RUNS_CODE.fullmatch(word) and not follows_line  # the `sh` after a shell's line is only its $0
        follows_line = awaits_code and earlier.startswith("-") and not is_option and not runs_code
        awaits_code = bool(runs_code or (awaits_code and (is_option or is_setting)))


def _check_software(definition: Definition) -> None:
    if beyond := Requirements("", tuple(definition.requirements)).beyond_an_index:
        raise InputError(f"The requirement {shown(beyond[0])} is more than a package's name and version.")
    if definition.image:
        registry_of(definition.image)
        if definition.requirements or any(parameter.type == "model" for parameter in definition.params.values()):
            raise InputError("An image brings its own packages and models. Give it no requirements and no model.")


def _is_number(term: str) -> bool:
    return bool(re.fullmatch(r"\d{1,15}(\.\d+)?", term))
