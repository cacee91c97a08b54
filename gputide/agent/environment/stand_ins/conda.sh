#!/bin/sh
# The environment that the project declares is active from the start, and there is no other.
command=${1:-}
[ $# -eq 0 ] || shift
case $command in
    activate)
        if [ -z "${GPUTIDE_ENVIRONMENT:-}" ]; then
            echo "[gputide: 'conda activate' finds no environment, because the folder has no environment.yml]" >&2
            exit 1
        fi
        ;;
    deactivate | init | shell | shell.*) ;;
    run)
        while [ $# -gt 0 ]; do
            case $1 in
                -n | --name | -p | --prefix) shift 2 ;;
                --cwd) cd "$2" || exit; shift 2 ;;
                -*) shift ;;
                *) break ;;
            esac
        done
        exec "$@"
        ;;
    info | env)
        if [ "${1:-}" = --base ]; then echo "$HOME/conda"; else echo "active environment: ${GPUTIDE_ENVIRONMENT:-none}"; fi
        ;;
    list)
        exec uv pip list --python "${GPUTIDE_ENVIRONMENT:-}/bin/python"
        ;;
    *)
        echo "[gputide: 'conda $command' does not work here; list the packages in environment.yml]" >&2
        exit 1
        ;;
esac
