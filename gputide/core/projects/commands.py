"""Reading what a task's command says about its environment: the script that it runs, and the options of `uv run`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gputide.core.projects.requirements import single_spaced

UV_RUN_OPTIONS_WITH_VALUE = (
    "--extra",
    "--no-extra",
    "--group",
    "--no-group",
    "--only-group",
    "--with",
    "-w",
    "--with-editable",
    "--with-requirements",
    "--python",
    "-p",
    "--package",
    "--project",
    "--directory",
    "--env-file",
    "--index",
    "--default-index",
    "--index-url",
    "--extra-index-url",
    "--index-strategy",
    "--cache-dir",
    "--link-mode",
    "--color",
)
# These change nothing about what is installed on a host, or are followed when the command runs.
_HARMLESS_OPTION = re.compile(
    r"-[qvnms]+|--(frozen|locked|no-sync|offline|quiet|verbose|active|module|script|env-file|no-cache|cache-dir"
    r"|link-mode|color|no-progress|exact|compile-bytecode|no-project|isolated)"
)


@dataclass
class Choices:
    script: str = ""
    extras: list[str] = field(default_factory=list)
    all_extras: bool = False
    groups: list[str] = field(default_factory=list)
    all_groups: bool = False
    default_groups: bool = True
    more_packages: list[str] = field(default_factory=list)
    python: str = ""
    ignored_options: list[str] = field(default_factory=list)


def is_uv_run(command: Sequence[str]) -> bool:
    return list(command[:2]) == ["uv", "run"]


def read(command: Sequence[str]) -> Choices:
    choices = Choices()
    words = list(command)
    if is_uv_run(words):
        words = _read_uv_options(words[2:], choices)
    # The script may come after a launcher's options, as with torchrun, or be inside a line for a shell.
    scripts = (part for word in words for part in word.split() if part.endswith(".py"))
    choices.script = next(scripts, "").removeprefix("./")
    return choices


def _read_uv_options(words: list[str], choices: Choices) -> list[str]:
    """Record the options at the beginning, and return the words after them."""
    while words and words[0].startswith("-"):
        option, has_value, value = words.pop(0).partition("=")
        if option == "--":
            break
        if option in UV_RUN_OPTIONS_WITH_VALUE and not has_value and words:
            value = words.pop(0)
        match option:
            case "--extra":
                choices.extras += value.split(",")
            case "--all-extras":
                choices.all_extras = True
            case "--group":
                choices.groups.append(value)
            case "--all-groups":
                choices.all_groups = True
            case "--no-dev" | "--no-default-groups":
                choices.default_groups = False
            case "--with" | "-w":
                choices.more_packages += re.split(r",(?=\s*[A-Za-z])(?![^\[]*\])", single_spaced(value))
            case "--python" | "-p":
                choices.python = value
            case _ if not _HARMLESS_OPTION.fullmatch(option):
                choices.ignored_options.append(option)
    return words
