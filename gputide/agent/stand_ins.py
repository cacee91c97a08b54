"""What batch scripts call on a cluster, for a host that is none."""

from pathlib import Path

# It passes over srun's options. Those listed have their value in the next word.
_SRUN = """#!/bin/sh
while [ $# -gt 0 ]; do
    case $1 in
        --) shift; break ;;
        -[AcCDeGiJmnNopqtwx] | --account | --chdir | --constraint | --cpu-bind | --cpu_bind | --cpus-per-gpu | \\
        --cpus-per-task | --distribution | --error | --export | --gpu-bind | --gpus | --gpus-per-node | \\
        --gpus-per-task | --gres | --hint | --input | --job-name | --jobid | --mem | --mem-per-cpu | --mem-per-gpu | \\
        --mpi | --nodelist | --nodes | --ntasks | --ntasks-per-node | --output | --partition | --qos | --time | \\
        --wait) shift 2 ;;
        -*) shift ;;
        *) break ;;
    esac
done
exec "$@"
"""
_MODULE = """#!/bin/sh
echo "[gputide: 'module $*' does nothing here; requirements.txt says what to install]" >&2
"""


def lay_out(tools: Path) -> None:
    for name, script in {"srun": _SRUN, "module": _MODULE, "ml": _MODULE}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
