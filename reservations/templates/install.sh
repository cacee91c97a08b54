#!/bin/sh
# Installs or upgrades the gputide agent on Debian or Ubuntu. Its arguments go to `gputide agent install`.
# All of it is in a function, so a download that is cut short does nothing.
set -eu

fail() { echo "Error: $*" >&2; exit 1; }

main() {
    server={{ server|safe }}
    venv=/opt/gputide-agent
    [ "$(id -u)" = 0 ] || fail "This changes the system, so run it with sudo."

    missing=
    command -v bwrap >/dev/null || missing="$missing bubblewrap"
    python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
    case " $* " in *" --allow-network "*) command -v slirp4netns >/dev/null || missing="$missing slirp4netns" ;; esac

    echo "This installs the agent from $server into $venv${missing:+, and these system packages:$missing}."
    case " $* " in
        *" --yes "* | *" -y "*) keyboard=/dev/null ;;
        *)
            keyboard=/dev/tty
            (: </dev/tty) 2>/dev/null || fail "There is no terminal to ask in. Add --yes to go on without asking."
            printf 'Go on? [y/N] '
            read -r answer </dev/tty
            case $answer in [yY]*) ;; *) fail "Nothing was done." ;; esac
            ;;
    esac
    if [ -n "$missing" ]; then
        apt-get update --quiet </dev/null
        DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes $missing </dev/null
    fi
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "The agent needs Python 3.11 or later as python3, which Debian 12 and Ubuntu 24.04 have."

    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    wheel=$scratch/{{ wheel }}
    curl --fail --silent --show-error --output "$wheel" "$server/agent/v1/{{ wheel }}"
    umask 022
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --force-reinstall "$wheel" </dev/null
    "$venv/bin/gputide" agent install --server "$server" "$@" <"$keyboard"
}

main "$@"
