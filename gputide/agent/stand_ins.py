"""What batch scripts call on a cluster, for a host that is none."""

from pathlib import Path

# Of srun's options it honours those that change what a command finds, and names the rest. Those in the long list have
# their value in the next word.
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
        -[AcCeGiJmnNopqtwx] | --account | --constraint | --cpu-bind | --cpu_bind | --cpus-per-gpu | --cpus-per-task | \
        --distribution | --error | --gpu-bind | --gpus | --gpus-per-node | --gpus-per-task | --gres | --hint | \
        --input | --job-name | --jobid | --mem | --mem-per-cpu | --mem-per-gpu | --mpi | --nodelist | --nodes | \
        --ntasks | --ntasks-per-node | --output | --partition | --qos | --time | --wait)
            passed="$passed $1 $2"; shift 2 ;;
        -*) passed="$passed $1"; shift ;;
        *) break ;;
    esac
done
[ -z "$passed" ] || echo "[gputide: srun starts its command once, and ignores$passed]" >&2
exec "$@"
"""
_MODULE = """#!/bin/sh
echo "[gputide: 'module $*' does nothing here; requirements.txt says what to install]" >&2
"""


def lay_out(tools: Path) -> None:
    for name, script in {"srun": _SRUN, "module": _MODULE, "ml": _MODULE}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
