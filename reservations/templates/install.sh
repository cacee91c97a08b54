#!/bin/sh
# Installs or upgrades the gputide agent on Ubuntu 22.04 or later, Debian 12 or later, or RHEL 9 and its relatives.
# Its arguments go to `gputide agent install`.
#
# The script checks first, and changes nothing unless every check passes. All of its steps are in functions, and only
# the last line runs them, so a download that is cut short does nothing.
set -eu

server={{ server|safe }}
wheel_name={{ wheel }}
kept_variables="{{ kept_variables }}"
root=/opt/gputide-agent
unit=/etc/systemd/system/gputide-agent.service
known_options="--allow-checks --allow-hosts --allow-network --cache --conda-channels --containers --end-holds --gpus
    --hours --keep-options --keep-paused --no-packages --no-sessions --package-index --packages --registry --server
    --sessions --share --simulate-gpus --state-dir --task-disk --task-user --token --torch-build --tz --unconfined
    --yes --yield-after"
needed_mib=500

problems=
packages=
environment=

main() {
    if (: </dev/tty) 2>/dev/null; then keyboard=/dev/tty; else keyboard=/dev/null; fi
    if [ "$(id -u)" != 0 ]; then
        run_again_as_root "$@"
        return
    fi
    PATH=$PATH:/usr/sbin:/sbin
    umask 022
    scratch=$(mktemp -d)
    chmod 755 "$scratch" # apt downloads into this folder as a user of its own.
    trap clean_up EXIT
    read_options "$@"

    check_options
    check_server
    check_driver
    check_kernel
    check_disk
    find_python
    list_missing_packages
    check_packages
    [ -z "$problems" ] || fail "The agent cannot be installed yet. Nothing was changed.$problems"

    ask
    # Install the agent first if Python can make its environment already. If the agent's Python packages cannot be
    # fetched, the agent is removed again, and no system package has been installed in vain.
    if can_make_environments; then
        install_agent
        install_packages
    else
        install_packages
        install_agent
    fi
    "$environment/bin/gputide" agent install --server "$server" "$@" <"$keyboard"
}

# Downloads this script into a file, and runs that with sudo. It must be a file, because sudo-rs cannot pass on what is
# typed while its own input is a pipe. The environment variables go into the file too, because sudo-rs ignores -E, and
# its older releases ignore --preserve-env.
run_again_as_root() {
    is_installed sudo || fail "This changes the system, so run it as root."
    script=$(mktemp)
    trap 'rm "$script"' EXIT
    for name in $kept_variables; do
        if value=$(printenv "$name"); then
            printf "export %s='%s'\n" "$name" "$(printf %s "$value" | sed "s/'/'\\\\''/g")" >>"$script"
        fi
    done
    curl --fail --silent --show-error "$server/agent/v1/install" >>"$script"
    # shellcheck disable=SC2024 # The redirection is meant for sudo's own input.
    sudo sh "$script" "$@" <"$keyboard"
}

fail() {
    echo "Error: $*" >&2
    exit 1
}

add_problem() {
    problems="$problems
  - $*"
}

clean_up() {
    rm -r "$scratch"
    # An environment that has not become the current one belongs to an installation that failed.
    if [ -n "$environment" ] && [ "$(readlink "$root/bin/gputide")" != "$environment/bin/gputide" ]; then
        rm -r "$environment"
        rmdir "$root/versions" "$root/libexec" "$root" 2>/dev/null || true
    fi
}

# Options

# Writes each option to a file, as a line of the form NAME=VALUE.
read_options() {
    : >"$scratch/options"
    while [ $# -gt 0 ]; do
        option=$1
        shift
        case $option in
            -y) option=--yes ;;
            --*=*) ;;
            --*) case ${1:--} in -*) ;; *) option="$option=$1" && shift ;; esac ;;
        esac
        printf '%s\n' "$option" >>"$scratch/options"
    done
    if has_option --keep-options && [ -e "$unit" ]; then
        read_service_settings
    fi
    index=$(option_value --package-index)
    index=${index:-${GPUTIDE_PACKAGE_INDEX:-}}
}

# Takes over the options and the variables of the installed service. The options that are given now come last, and win.
read_service_settings() {
    given=$(cat "$scratch/options")
    grep '^ExecStart=' "$unit" | grep -o '"--[^"]*"' | tr -d '"' >"$scratch/options"
    printf '%s\n' "$given" >>"$scratch/options"
    while IFS='=' read -r name value; do
        value=${value#\"}
        export "$name=${value%\"}"
    done </etc/gputide-agent.env
}

has_option() {
    grep -q -E -e "^$1(=|\$)" "$scratch/options"
}

option_value() {
    sed -n "s/^$1=//p" "$scratch/options" | tail -n 1
}

# Checks

check_options() {
    while IFS='=' read -r name _; do
        for known in $known_options; do
            [ "$name" != "$known" ] || continue 2
        done
        add_problem "There is no option $name. The manual's page for owners lists them."
    done <"$scratch/options"
    sed -n 's/^--share=//p' "$scratch/options" >"$scratch/shared"
    while read -r folder; do
        [ -d "$folder" ] || add_problem "--share names $folder, which is not a folder."
    done <"$scratch/shared"
    if has_option --containers && ! has_option --registry; then
        add_problem "--containers needs --registry, which says where images may come from."
    fi
    engine=$(option_value --containers)
    if [ -n "$engine" ] && ! is_installed "$engine"; then
        add_problem "--containers names $engine, which is not installed. Install it with NVIDIA's container toolkit."
    fi
}

check_server() {
    if ! answer=$(curl --fail --silent --show-error --output "$scratch/$wheel_name" "$server/agent/v1/$wheel_name" 2>&1); then
        add_problem "The agent cannot be fetched from $server. $answer"
        return
    fi
    if [ -n "$index" ] && ! answer=$(curl --silent --show-error --max-time 30 --output /dev/null "$index" 2>&1); then
        add_problem "The package index does not answer. $answer"
    fi
    has_joined || check_token
}

has_joined() {
    state_dir=$(option_value --state-dir)
    if [ -z "$state_dir" ] && [ -e "$unit" ]; then
        state_dir=$(sed -n 's/^ExecStart=.*"--state-dir=\([^"]*\)".*/\1/p' "$unit")
    fi
    [ -e "${state_dir:-/var/lib/gputide-agent}/identity.json" ]
}

check_token() {
    token=$(option_value --token)
    token=${token:-${GPUTIDE_JOIN_TOKEN:-}}
    if [ -z "$token" ]; then
        add_problem "This host has not joined yet, so it needs --token. The host's page on $server makes one."
    elif ! curl --fail --silent --output /dev/null --header "Authorization: Bearer $token" "$server/agent/v1/join-token"; then
        add_problem "That join token is unknown, or has been used. The host's page on $server makes a new one."
    fi
}

check_driver() {
    if has_option --simulate-gpus; then
        return
    fi
    if is_installed nvidia-smi; then
        if ! answer=$(nvidia-smi -L 2>&1); then
            add_problem "The NVIDIA driver does not work. After an upgrade, reboot. nvidia-smi says: $answer"
        fi
    elif ! ldconfig -p | grep -q 'libnvidia-ml\.so\.1'; then
        add_problem "There is no NVIDIA driver. $(how_to_get_the_driver), and reboot." \
            "To try gputide without a GPU, add --simulate-gpus '2xRTX 4090'."
        return
    fi
    if ! ldconfig -p | grep -q 'libcuda\.so\.1'; then
        echo "Warning: the driver's libcuda.so.1 is not installed, so no task can use CUDA. It is in the package" \
            "libcuda1 on Debian, libnvidia-compute-VERSION on Ubuntu, and nvidia-driver-cuda-libs on RHEL." >&2
    fi
}

how_to_get_the_driver() {
    if grep -q -i ubuntu /etc/os-release; then
        echo "Install it with: ubuntu-drivers install"
    elif is_installed apt-get; then
        echo "Install the package nvidia-driver from Debian's non-free section"
    else
        echo "Install it from NVIDIA's CUDA repository for this system"
    fi
}

check_kernel() {
    if has_option --unconfined; then
        return
    fi
    if kernel_setting_is user/max_user_namespaces 0; then
        add_problem "The sandbox needs user namespaces. Set user.max_user_namespaces=15000 in /etc/sysctl.d."
    fi
    if kernel_setting_is kernel/unprivileged_userns_clone 0; then
        add_problem "The sandbox needs user namespaces. Set kernel.unprivileged_userns_clone=1 in /etc/sysctl.d."
    fi
    if has_option --allow-network && [ ! -c /dev/net/tun ]; then
        add_problem "--allow-network needs /dev/net/tun. Load its driver with: modprobe tun"
    fi
}

kernel_setting_is() {
    [ "$(cat "/proc/sys/$1" 2>/dev/null)" = "$2" ]
}

check_disk() {
    free_mib=$(df --block-size=1M --output=avail "$(dirname "$root")" | tail -n 1 | tr -d ' ')
    if [ "$free_mib" -lt "$needed_mib" ]; then
        add_problem "$root needs $needed_mib MiB of disk, and has $free_mib MiB."
    fi
}

# What the system lacks

is_installed() {
    command -v "$1" >/dev/null
}

# Tells whether the program $1 is Python 3.$2 or later.
is_python_from() {
    "$1" -c "import sys; sys.exit(sys.version_info < (3, $2))" 2>/dev/null
}

# Sets `python` to the agent's interpreter. If no installed one is new enough, it names one that will be installed.
find_python() {
    for python in /usr/bin/python3 /usr/bin/python3.1[1-9] /usr/local/bin/python3 /usr/local/bin/python3.1[1-9]; do
        if is_python_from "$python" 11; then
            return
        fi
    done
    if ! is_installed apt-get; then
        python=/usr/bin/python3.12 # This is RHEL 9, whose python3 is 3.9.
    elif [ -x /usr/bin/python3 ]; then
        python=/usr/bin/python3.11 # This is Ubuntu 22.04, whose python3 is 3.10.
    else
        python=/usr/bin/python3
    fi
    need "${python##*/}" "${python##*/}"
}

# Prints the interpreter that tasks get: the system's python3 if it is 3.10 or later, and otherwise the agent's.
task_python() {
    for candidate in /usr/local/bin/python3 /usr/bin/python3; do
        # The candidate may be a link to a Python outside /usr, which a sandbox does not show.
        if is_python_from "$candidate" 10 && readlink -f "$candidate" | grep -q '^/usr/'; then
            echo "$candidate"
            return
        fi
    done
    echo "$python"
}

has_headers() {
    "$1" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null
}

# Adds a package to those to install. $1 is its name for apt, and $2 its name for dnf. An empty name means that such a
# system needs no package.
need() {
    if is_installed apt-get; then package=$1; else package=$2; fi
    packages="$packages${package:+ $package}"
}

can_make_environments() {
    "$python" -c 'import ensurepip' 2>/dev/null
}

list_missing_packages() {
    can_make_environments || need "${python##*/}-venv" ""
    is_installed useradd || need passwd shadow-utils
    # torch.compile builds a module for the task's Python at run time.
    is_installed gcc || need gcc gcc
    [ -e /usr/include/stdio.h ] || need libc6-dev glibc-devel
    for_tasks=$(task_python)
    has_headers "$for_tasks" || need "${for_tasks##*/}-dev" "${for_tasks##*/}-devel"
    if has_option --allow-network || has_option --allow-hosts; then
        is_installed git || need git git-core
    fi
    if has_option --unconfined; then
        return
    fi
    has_option --no-sessions || is_installed rsync || need rsync rsync
    is_installed bwrap || need bubblewrap bubblewrap
    is_installed unshare || need util-linux util-linux
    if has_option --allow-network; then
        is_installed slirp4netns || need slirp4netns slirp4netns
    fi
    if kernel_setting_is kernel/apparmor_restrict_unprivileged_userns 1; then
        is_installed apparmor_parser || need apparmor ""
    fi
}

# Runs apt-get with package lists of its own, so that looking for packages changes nothing on the system.
apt_get() {
    DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get --quiet -o "Dir::State::Lists=$scratch/lists" \
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o DPkg::Lock::Timeout=300 "$@" </dev/null
}

check_packages() {
    if [ -z "$packages" ]; then
        return
    fi
    if is_installed apt-get; then
        check_packages_with_apt
    elif is_installed dnf; then
        check_packages_with_dnf
    else
        add_problem "This system has neither apt nor dnf. Install its packages for these first:$packages."
    fi
}

check_packages_with_apt() {
    mkdir -p "$scratch/lists/partial"
    # One broken repository need not matter, so a failed update is ignored. The simulated installation decides.
    apt_get update >"$scratch/apt.log" 2>&1 || true
    # shellcheck disable=SC2086 # Each package must be a word of its own.
    if ! apt_get install --simulate --no-remove --no-install-recommends $packages >>"$scratch/apt.log" 2>&1; then
        add_problem "apt cannot install these packages:$packages. Check its sources, which on Ubuntu must include" \
            "universe. It says: $(grep -E '^[EW]:' "$scratch/apt.log" | tr '\n' ' ')"
    fi
}

check_packages_with_dnf() {
    for package in $packages; do
        if ! dnf --quiet info "$package" </dev/null >/dev/null 2>&1; then
            add_problem "dnf cannot find the package $package. Enable the BaseOS and AppStream repositories."
        fi
    done
}

# Changes

ask() {
    echo "This installs the agent from $server into $root${packages:+, and these system packages:$packages}."
    if has_option --yes; then
        return
    fi
    [ "$keyboard" = /dev/tty ] || fail "There is no terminal to ask in. Add --yes to go on without asking."
    printf 'Go on? [y/N] '
    read -r answer </dev/tty
    case $answer in [yY]*) ;; *) fail "Nothing was done." ;; esac
}

# shellcheck disable=SC2086 # Each package must be a word of its own.
install_packages() {
    if [ -z "$packages" ]; then
        return
    fi
    if is_installed apt-get; then
        apt_get install --yes --no-remove --no-install-recommends $packages
    else
        dnf --assumeyes install $packages </dev/null
    fi
}

# Installs the agent into a new environment, so that a running agent and its tasks keep the old one.
install_agent() {
    echo "Installing the agent and its Python packages."
    mkdir -p "$root/versions"
    environment=$(mktemp -d "$root/versions/XXXXXXXX")
    chmod 755 "$environment"
    "$python" -m venv "$environment"
    if [ -n "$index" ] && (use_the_owners_index && pip_install); then
        return
    fi
    pip_install || fail "pip could not install the agent's packages. On a host with no internet, name a mirror of" \
        "the package index with --package-index."
}

use_the_owners_index() {
    export PIP_INDEX_URL="$index"
    case $index in
        http://*)
            address=${index#http://}
            address=${address%%/*}
            export PIP_TRUSTED_HOST="${address##*@}"
            ;;
    esac
}

pip_install() {
    "$environment/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir "$scratch/$wheel_name" </dev/null
}

main "$@"
