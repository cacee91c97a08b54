"""Reading a batch script's interpreter and its #SBATCH lines."""

import re
import shlex
from dataclasses import dataclass

from gputide.core.errors import InputError, shown
from gputide.core.text import decode
from gputide.slurm.options import Option, split_options

MAX_SCRIPT_BYTES = 4 * 2**20

_MAX_DIRECTIVE_CHARACTERS = 100_000
_MAX_LISTED_LINES = 10

_DIRECTIVE = re.compile(r"#SBATCH(?:\s|$)")
_COMMON_INTERPRETER = re.compile(r"\b(sh|bash|python3?)\b")
# This matches a line that calls Slurm's own services, or that reads from the user's home or the cluster's own folders.
_LINE_THAT_NEEDS_THE_CLUSTER = re.compile(
    r"\s{0,80}(sbatch|squeue|sacct|scancel|(source|\.|cd) {1,9}\"?(~|\$\{?HOME|/(etc|home|opt|scratch)/))(\b|/)"
)
# A host has empty files in the place of these.
_LINE_THAT_FINDS_CONDA = re.compile(
    r"\s{0,80}(source|\.) {1,9}\"?(~|\$\{?HOME\}?)\"?/(\.bashrc|((mini|ana)conda3?|miniforge3|mambaforge|conda)/)"
)
_LINE_THAT_ACTIVATES = re.compile(r"\s{0,80}(source|\.) {1,9}\S{1,500}/bin/activate\b")
# A variable after a backslash or inside single quotes is left for the ranks to read.
_LINE_THAT_READS_A_RANK = re.compile(r"[^#'\\]{0,1000}\$\{?SLURM_(NTASKS|PROCID|LOCALID)\b(?!:)")


@dataclass(frozen=True)
class Script:
    name: str
    content: bytes
    """The script as it is sent to the host: in UTF-8, with Unix line endings."""
    interpreter: list[str]
    directives: list[Option]
    notes: list[str]
    """Sentences that warn the user of lines that will not work as they may expect."""


def read(name: str, data: bytes) -> Script:
    """Read a batch script as sbatch does. Raise InputError if it is none, or if a directive is malformed."""
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(f"{name} has more than 4 MiB, which Slurm does not take either.")
    text = _with_unix_line_endings(decode(data, name))
    lines = text.split("\n")
    interpreter = lines[0].removeprefix("#!").strip().split(maxsplit=1)
    if "\0" in text or not lines[0].startswith("#!") or not interpreter:
        raise InputError(f"{name} is not a batch script, whose first line is like #!/bin/bash.")

    directives, notes = _read_directives(name, lines)
    notes += _portability_notes(lines, interpreter)
    return Script(name=name, content=text.encode(), interpreter=interpreter, directives=directives, notes=notes)


def _with_unix_line_endings(text: str) -> str:
    """Replace Windows' and old Macs' line endings, since a shell would take a carriage return as part of a command."""
    if "\n" in text:
        return text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


def _read_directives(script_name: str, lines: list[str]) -> tuple[list[Option], list[str]]:
    """Return the options of the #SBATCH lines that count, and a note if there are others that do not."""
    directives: list[Option] = []
    ignored_line_numbers = []
    is_past_first_command = False
    for number, line in enumerate(lines, start=1):
        unindented = line.lstrip()
        if _DIRECTIVE.match(line) and not is_past_first_command:
            directives += _parse_directive(line, location=f"{script_name}, line {number}: ")
        elif _DIRECTIVE.match(unindented):
            ignored_line_numbers.append(number)
        elif unindented and not unindented.startswith("#"):
            is_past_first_command = True

    notes = []
    if ignored_line_numbers:
        notes.append(
            "As in Slurm, #SBATCH counts only unindented and before the first command: "
            f"not in line {_list_line_numbers(ignored_line_numbers)}."
        )
    return directives, notes


def _parse_directive(line: str, location: str) -> list[Option]:
    if len(line) > _MAX_DIRECTIVE_CHARACTERS:
        raise InputError(f"{location}That line is too long.")
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        raise InputError(f"{location}A quotation mark is not closed.") from None
    split = split_options(words, location=location)
    if not split.arguments:
        return split.options
    stray_word = split.arguments[0]
    if stray_word in ("hetjob", "packjob"):
        raise InputError(f"{location}A heterogeneous job spans nodes, and a task here runs on one host.")
    raise InputError(
        f"{location}{shown(stray_word)} is no option. Leave the space out, or put the value in quotation marks."
    )


def _portability_notes(lines: list[str], interpreter: list[str]) -> list[str]:
    """Warn of what the script needs that a cluster has and a host may lack."""
    notes = []
    conda_lines = _find_lines(lines, _LINE_THAT_FINDS_CONDA)
    cluster_lines = [number for number in _find_lines(lines, _LINE_THAT_NEEDS_THE_CLUSTER) if number not in conda_lines]
    if cluster_lines:
        notes.append(
            "A host has no Slurm queue, and none of your own or the cluster's folders, so look at line "
            f"{_list_line_numbers(cluster_lines)}. What the folder declares is installed instead."
        )
    if venv_lines := [number for number in _find_lines(lines, _LINE_THAT_ACTIVATES) if number not in conda_lines]:
        notes.append(
            f"A virtual environment is not sent, so leave out line {_list_line_numbers(venv_lines)}. "
            "What the folder declares is installed and active from the start."
        )
    if rank_lines := _find_lines(lines, _LINE_THAT_READS_A_RANK):
        notes.append(
            "SLURM_NTASKS, SLURM_PROCID and SLURM_LOCALID are set only inside srun, so look at line "
            f"{_list_line_numbers(rank_lines)}. The script itself finds the number of ranks in SLURM_TASKS_PER_NODE."
        )
    if not _COMMON_INTERPRETER.search(lines[0]):
        notes.append(f"It runs only if its host has {' '.join(interpreter)}. Every host has bash.")
    return notes


def _find_lines(lines: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [number for number, line in enumerate(lines, start=1) if pattern.match(line)]


def _list_line_numbers(numbers: list[int]) -> str:
    return ", ".join(str(number) for number in numbers[:_MAX_LISTED_LINES])
