"""A template's definition, which is written in TOML, and the command that it makes from a user's values."""

import math
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from gputide.core.errors import InputError, shown
from gputide.core.images import registry_of
from gputide.core.projects.requirements import is_name_and_version
from gputide.templates.commands import PLACEHOLDER, check_command
from gputide.templates.parameters import Parameter as Parameter
from gputide.templates.parameters import ParameterType, spell_value
from gputide.templates.parameters import Value as Value

_T = TypeVar("_T")
Count = Annotated[int, Meta(ge=1, lt=2**31)]

VIDEO_FACTS = ("frames", "height", "videos")
_MAX_ERROR_CHARACTERS = 300


class Defaults(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Default values for the fields of a task's body. The borrower may change them."""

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
    """The formula for a task's amount of work: parameters, facts of the videos and numbers, joined by * and /."""
    variant: str = ""
    """The name of the parameter whose value is the task's variant."""
    defaults: Defaults = Defaults()
    params: dict[Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,49}$")], Parameter] = {}

    def values(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """Check and convert a user's values, and fill in the defaults."""
        for name in given:
            if name not in self.params:
                known_names = ", ".join(self.params) or "none"
                raise InputError(f"It has no parameter {shown(name)}. It has: {known_names}.")
        values = {}
        for name, parameter in self.params.items():
            value = given.get(name, parameter.default)
            if value is not None:
                values[name] = self._parse_value(name, value)
            elif parameter.is_required:
                raise InputError(f"{name}: It needs a value.")
        return values

    def command_for(self, values: Mapping[str, Value], script: str) -> list[str]:
        """Fill in the command's placeholders, and leave out the words that name a parameter with no value.

        A value stays within its one argument, and is never searched for placeholders itself.
        """
        texts = {"script": script}
        for name, value in values.items():
            if flag := self.params[name].flag:
                if value:
                    texts[name] = flag
            else:
                texts[name] = spell_value(value)
        words = []
        for word in self.command:
            if all(name in texts for name in PLACEHOLDER.findall(word)):
                words.append(PLACEHOLDER.sub(lambda match: texts[match[1]], word))
        return words

    @property
    def factors(self) -> list[tuple[str, int]]:
        """The terms of `work_units`, each with its exponent: 1 for a factor, and -1 for a divisor."""
        if not self.work_units:
            return []
        terms = re.findall(r"([*/])([^*/]*)", f"*{self.work_units}")
        return [(term.strip(), -1 if operator == "/" else 1) for operator, term in terms]

    def work(self, known: Mapping[str, Value]) -> float | None:
        """Compute `work_units`, or return None if it gives no positive number. A term with no value counts as 1."""
        if not self.work_units:
            return None
        work = 1.0
        for term, exponent in self.factors:
            amount = float(term) if _is_number(term) else float(known.get(term, 1))
            if amount <= 0:
                return None
            work *= amount if exponent > 0 else 1 / amount
        return work if 0 < work < math.inf else None

    def _parse_value(self, name: str, given: Value) -> Value:
        parameter = self.params[name]
        try:
            value = parameter.parse(given)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        placeholder = "{" + name + "}"
        begins_a_word = any(word.startswith(placeholder) for word in self.command)
        if parameter.type == "text" and begins_a_word and str(value).startswith("-"):
            raise InputError(f"{name}: It may not begin with -, or the program would take it for an option.")
        return value


class Template(Struct, frozen=True):
    name: str
    definition: Definition
    script: str = ""
    """A program to put in the task's folder, where the command names it as {script}."""


def parse(text: str, *, has_script: bool) -> Definition:
    """Read a definition from TOML, and check all of it."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid TOML: {error}.") from None
    params = table.get("params")
    if isinstance(params, dict):
        # Each parameter is first converted by itself, because msgspec's error would not say which one is wrong.
        for name, parameter in params.items():
            _convert(parameter, Parameter, subject=f"The parameter {shown(name)}")
    definition = _convert(table, Definition, subject="The definition")
    _check_params(definition)
    _check_work_units(definition)
    if definition.variant and definition.variant not in definition.params:
        raise InputError(f"variant names {shown(definition.variant)}, which is no parameter.")
    check_command(definition.command, definition.params, has_script=has_script)
    _check_software(definition)
    return definition


def shipped() -> dict[str, Template]:
    """Return the templates that come with gputide, by name."""
    return {
        name: Template(name, parse(definition_text, has_script=True), script)
        for name, (definition_text, script) in shipped_texts().items()
    }


def shipped_texts() -> dict[str, list[str]]:
    """Return the text of each shipped template's definition and of its script, by the template's name."""
    folder = files("gputide.templates") / "shipped"
    stems = sorted(path.name.removesuffix(".toml") for path in folder.iterdir() if path.name.endswith(".toml"))
    texts = {}
    for stem in stems:
        definition_text = (folder / f"{stem}.toml").read_text(encoding="utf-8")
        script = (folder / f"{stem}.py").read_text(encoding="utf-8")
        texts[stem.replace("_", "-")] = [definition_text, script]
    return texts


def _convert(table: object, kind: type[_T], *, subject: str) -> _T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause = str(error).replace("$.", "")[:_MAX_ERROR_CHARACTERS]
        message = f"{subject} is not valid. {cause}."
        if str(error).endswith("$.type`"):
            message += f" The types are {', '.join(get_args(ParameterType))}."
        raise InputError(message) from None


def _video_facts(definition: Definition) -> tuple[str, ...]:
    return VIDEO_FACTS if definition.reads_videos else ()


def _check_params(definition: Definition) -> None:
    reserved_names = ("script", *_video_facts(definition))
    for name, parameter in definition.params.items():
        if name in reserved_names:
            raise InputError(f"No parameter may be named {name}.")
        _check_parameter(name, parameter)


def _check_parameter(name: str, parameter: Parameter) -> None:
    has_wrong_choices = bool(parameter.choices) != (parameter.type == "choice")
    has_wrong_flag = bool(parameter.flag) and parameter.type != "boolean"
    if has_wrong_choices or has_wrong_flag:
        raise InputError(f"{name}: A choice, and nothing else, has choices. Only a boolean has a flag.")
    if parameter.min is not None and parameter.max is not None and parameter.min > parameter.max:
        raise InputError(f"{name}: Its min is above its max.")
    if parameter.default is not None:
        try:
            parameter.parse(parameter.default)
        except InputError as error:
            raise InputError(f"The default of {name}: {error}") from None


def _check_work_units(definition: Definition) -> None:
    numeric_params = [name for name, parameter in definition.params.items() if parameter.is_numeric]
    allowed_names = [*_video_facts(definition), *numeric_params]
    for term, _ in definition.factors:
        if term not in allowed_names and not _is_number(term):
            raise InputError(f"work_units has {shown(term)}. It may join numbers and {allowed_names} with * and /.")


def _check_software(definition: Definition) -> None:
    if special_lines := [line for line in definition.requirements if not is_name_and_version(line)]:
        raise InputError(f"The requirement {shown(special_lines[0])} is more than a package's name and version.")
    if definition.image:
        registry_of(definition.image)  # This refuses a name that has no registry.
        has_model = any(parameter.type == "model" for parameter in definition.params.values())
        if definition.requirements or has_model:
            raise InputError("An image brings its own packages and models. Give it no requirements and no model.")


def _is_number(term: str) -> bool:
    return bool(re.fullmatch(r"\d{1,15}(\.\d+)?", term))
