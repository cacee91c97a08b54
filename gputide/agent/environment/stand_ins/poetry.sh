#!/bin/sh
# The environment that the project declares is installed and active from the start.
case ${1:-} in
    run) shift; exec "$@" ;;
    install | sync) echo "[gputide: 'poetry $1' does nothing here; the project was installed before the start, with the extras in --install-from]" >&2 ;;
    *) echo "[gputide: only 'poetry run' works here]" >&2; exit 1 ;;
esac
