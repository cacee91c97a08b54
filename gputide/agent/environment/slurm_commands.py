"""Stand-ins for the commands that batch scripts call on a Slurm cluster."""

from pathlib import Path

from gputide.core.slurm_options import BY_LETTER, TAKES_VALUE

# -W is --wait, which takes a value in srun but none in sbatch.
_SHORT_OPTIONS_WITH_VALUE = [f"-{letter}" for letter, name in BY_LETTER.items() if TAKES_VALUE[name] or letter == "W"]
_LONG_OPTIONS_WITH_VALUE = [f"--{name}" for name, takes_value in TAKES_VALUE.items() if takes_value]
_SRUN_ONLY_OPTIONS_WITH_VALUE = [
    "--cpu-bind",
    "--cpu_bind",
    "--epilog",
    "--jobid",
    "--mpi",
    "--prolog",
    "--task-epilog",
    "--task-prolog",
    "--wait",
]
_OPTIONS_WITH_VALUE = _SHORT_OPTIONS_WITH_VALUE + _LONG_OPTIONS_WITH_VALUE + _SRUN_ONLY_OPTIONS_WITH_VALUE

# This srun honours the options that set the command's folder and variables, and names those that it ignores.
_SRUN = r"""#!/bin/sh
exports() {
    set -f; IFS=,
    for item in $1; do case $item in [A-Za-z_]*=*) export "$item" ;; esac; done
    set +f; unset IFS
}
passed=
while [ $# -gt 0 ]; do
    case $1 in
        --) shift; break ;;
        -D | --chdir) cd "$2" || exit; shift 2 ;;
        --chdir=*) cd "${1#*=}" || exit; shift ;;
        --export) exports "$2"; shift 2 ;;
        --export=*) exports "${1#*=}"; shift ;;
        WITH_A_VALUE)
            passed="$passed $1 $2"; shift 2 ;;
        -*) passed="$passed $1"; shift ;;
        *) break ;;
    esac
done
[ -z "$passed" ] || echo "[gputide: srun starts its command once, and ignores$passed]" >&2
exec "$@"
""".replace("WITH_A_VALUE", " | ".join(_OPTIONS_WITH_VALUE))
_MODULE = """#!/bin/sh
echo "[gputide: 'module $*' does nothing here; requirements.txt says what to install]" >&2
"""


def write_stand_ins(bin_folder: Path) -> None:
    for name, script in {"srun": _SRUN, "module": _MODULE, "ml": _MODULE}.items():
        (bin_folder / name).write_text(script)
        (bin_folder / name).chmod(0o755)
