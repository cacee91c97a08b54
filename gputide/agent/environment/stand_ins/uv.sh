#!/bin/sh
# The environment that the project declares is installed and active from the start, so `uv run` only runs its command.
# A project to which a set-up command has given a .venv of its own gets the real uv. So does a script that
# asks for more packages in a task with a network.
were_options_read=no
has_network=no
# The real uv would put an environment into the task's folder, and that would come home as results.
[ -d .venv ] || export UV_PROJECT_ENVIRONMENT="${TMPDIR:-/tmp}/uv-environment"
if [ $has_network = yes ] && [ $were_options_read = no ]; then
    case " $* " in *" --extra"* | *" --all-"* | *" --group"* | *" --with"* | *" --python"*) exec uv-itself "$@" ;; esac
fi
if [ -d .venv ] || { [ "${1:-}" != run ] && [ "${1:-}" != sync ]; }; then
    exec uv-itself "$@"
fi
if [ "$1" = sync ]; then
    echo "[gputide: 'uv $*' does nothing here; the project was installed before the start, with the extras in --install-from]" >&2
    exit 0
fi
shift

while [ $# -gt 0 ]; do
    case $1 in
        --extra* | --all-extras | --group* | --all-groups | --with* | --python*)
            [ $were_options_read = yes ] || echo "[gputide: 'uv run $1' counts only in the task's own command. Or name extras as in --install-from 'uv.lock[gpu]']" >&2
            ;;
    esac
    case $1 in
        --) shift; break ;;
        -m | --module) shift; exec python -m "$@" ;;
        -s | --script) shift; exec python "$@" ;;
        --directory=* | --env-file=*) option=${1%%=*}; value=${1#*=}; shift; set -- "$option" "$value" "$@" ;;
        --directory) cd "$2" || exit; shift 2 ;;
        --env-file) file=$2; shift 2; exec uv-itself run --no-project --env-file "$file" -- uv run "$@" ;;
        --WITH-A-VALUE) shift 2 ;;
        -*) shift ;;
        *) break ;;
    esac
done
case ${1:-} in
    *.py)
        if [ $were_options_read = no ] && grep -qs '^# /// script' "$1"; then
            [ $has_network = no ] || exec uv-itself run "$@"
            echo "[gputide: the dependencies in $1 count only if it is the task's own command]" >&2
        fi
        exec python "$@"
        ;;
    *) exec "$@" ;;
esac
