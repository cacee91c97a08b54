"""A batch script's interpreter and its #SBATCH lines."""

import re
import shlex
from dataclasses import dataclass, field

from gputide.core.errors import InputError, shown
from gputide.core.text import decode
from gputide.slurm import options
from gputide.slurm.options import Option

MAX_BYTES = 4 * 2**20

_DIRECTIVE = re.compile(r"#SBATCH(?:\s|$)")
_OF_THE_CLUSTER = re.compile(
    r"\s{0,80}(conda|mamba|micromamba|scontrol|sbatch|squeue"
    r"|(source|\.|cd) {1,9}\"?(~|\$\{?HOME|/(etc|home|opt|scratch)/))(\b|/)"
)
_MAX_DIRECTIVE_CHARACTERS = 100_000


@dataclass(frozen=True)
class Script:
    name: str
    content: bytes
    interpreter: list[str]
    directives: list[Option] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read(name: str, data: bytes) -> Script:
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} has more than 4 MiB, which Slurm does not take either.")
    text = decode(data)
    # A shell takes a carriage return for part of a command.
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    data = text.encode()
    lines = text.split("\n")
    if b"\0" in data or not (lines[0].startswith("#!") and (interpreter := lines[0][2:].strip().split(maxsplit=1))):
        raise InputError(f"{name} is not a batch script, whose first line is like #!/bin/bash.")
    script, has_begun, late = Script(name, data, interpreter), False, []
    for number, line in enumerate(lines, 1):
        if _DIRECTIVE.match(line) and not has_begun:
            script.directives.extend(_directives(line, f"{name}, line {number}: "))
        elif _DIRECTIVE.match(line.lstrip()):
            late.append(number)
        elif line.strip() and not line.lstrip().startswith("#"):
            has_begun = True
    if late:
        where = ", ".join(map(str, late[:10]))
        script.notes.append(
            f"As in Slurm, #SBATCH counts only unindented and before the first command: not in line {where}."
        )
    if stranded := [number for number, line in enumerate(lines, 1) if _OF_THE_CLUSTER.match(line)]:
        script.notes.append(
            f"A host has no conda, no Slurm commands and none of your home folder, so look at line "
            f"{', '.join(map(str, stranded[:10]))}. The folder's requirements.txt is installed instead."
        )
    if not re.search(r"\b(sh|bash|python3?)\b", lines[0]):
        script.notes.append(f"It runs only if its host has {' '.join(interpreter)}. Every host has bash.")
    return script


def _directives(line: str, place: str) -> list[Option]:
    if len(line) > _MAX_DIRECTIVE_CHARACTERS:
        raise InputError(f"{place}That line is too long.")
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        raise InputError(f"{place}A quotation mark is not closed.") from None
    found, _, rest = options.split(words, place)
    if rest[:1] in (["hetjob"], ["packjob"]):
        raise InputError(f"{place}A heterogeneous job spans nodes, and a task here runs on one host.")
    if rest:
        raise InputError(
            f"{place}{shown(rest[0])} is no option. Leave the space out, or put the value in quotation marks."
        )
    return found
