"""What batch scripts call on a cluster, for a host that is none."""

from pathlib import Path

from gputide.core.slurm_options import BY_LETTER, TAKES_VALUE

_WITH_A_VALUE = [
    *(f"-{letter}" for letter, name in BY_LETTER.items() if TAKES_VALUE[name] or letter == "W"),
    *(f"--{name}" for name, takes_value in TAKES_VALUE.items() if takes_value),
    *(
        "--cpu-bind",
        "--cpu_bind",
        "--epilog",
        "--jobid",
        "--mpi",
        "--prolog",
        "--task-epilog",
        "--task-prolog",
        "--wait",
    ),
]
# It honours the options that change what a command finds, and names the rest.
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
""".replace("WITH_A_VALUE", " | ".join(_WITH_A_VALUE))
_MODULE = """#!/bin/sh
echo "[gputide: 'module $*' does nothing here; requirements.txt says what to install]" >&2
"""


def lay_out(tools: Path) -> None:
    for name, script in {"srun": _SRUN, "module": _MODULE, "ml": _MODULE}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
