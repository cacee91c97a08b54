"""What the install script finds before it changes anything, on a view of this machine made to look like others."""

import re
import subprocess

import httpx
import pytest

from gputide.agent.environment import sandbox_setup
from gputide.cli.agent import install
from tests.support import needs

PRELUDE = """
set -e
for tree in etc opt usr var; do
    mkdir -p "upper/$tree" "work/$tree"
    mount -t overlay overlay -o "lowerdir=/$tree,upperdir=$PWD/upper/$tree,workdir=$PWD/work/$tree" "/$tree"
done
program() { rm -f "/usr/bin/$1"; printf '#!/bin/sh\\n%s\\n' "$2" > "/usr/bin/$1"; chmod +x "/usr/bin/$1"; }
rm -rf /usr/bin/python3* /usr/local/bin/python3* /usr/bin/bwrap /usr/bin/gcc /usr/bin/nvidia-smi /usr/include/stdio.h
program nvidia-smi 'echo GPU 0'
"""
# Each of these Pythons passes only the script's question about its version.
UBUNTU_22_04 = """
program python3 'case $2 in *"(3, 10)"*) exit 0 ;; esac; exit 1'
program apt-get 'exit 0'
"""
RHEL_9 = """
rm -f /usr/bin/apt-get
program python3 'exit 1'
program dnf 'exit 0'
"""


@pytest.fixture
def paste(site, tmp_path):
    """A function that runs the install command after the shell lines `system`, and returns its output."""
    needs.root("to make a private view of the system")
    needs.program("curl")
    added = site.owner.ok("POST", "hosts/", {"name": tmp_path.name})

    def run(system, options=f"--token {added['join_token']}"):
        """With no terminal and no --yes, the script exits where it would ask its first question."""
        session = f"{PRELUDE}{system}\ncurl -fsS {site.url}/agent/v1/install | sh -s -- {options}"
        result = subprocess.run(
            ["unshare", "--mount", "sh", "-c", session],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            cwd=tmp_path,
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 1
        assert list(tmp_path.glob("upper/**/*gputide*")) == []
        return result.stdout

    yield run
    site.owner.ok("DELETE", f"hosts/{added['id']}/")


def test_on_ubuntu_22_04_the_agent_gets_a_newer_python_and_tasks_the_systems(paste):
    assert "system packages: python3.11 python3.11-venv gcc libc6-dev python3-dev bubblewrap" in paste(UBUNTU_22_04)


def test_on_rhel_9_both_get_a_newer_python_through_dnf(paste):
    assert "system packages: python3.12 gcc glibc-devel python3.12-devel bubblewrap" in paste(RHEL_9)


def test_every_problem_is_named_at_once_with_a_way_to_mend_it(paste):
    broken = f"{RHEL_9}program dnf '[ $3 != bubblewrap ]'\nprogram nvidia-smi 'echo version mismatch; exit 18'"
    output = paste(broken, "--token wrong --allow-netwrok --yes")
    assert "Nothing was changed." in output
    assert "There is no option --allow-netwrok." in output
    assert "That join token is unknown" in output
    assert "After an upgrade, reboot. nvidia-smi says: version mismatch" in output
    assert "dnf cannot find the package bubblewrap." in output


def test_with_no_driver_it_says_how_to_get_one(paste):
    no_driver = f"{UBUNTU_22_04}rm /usr/bin/nvidia-smi; echo ID=ubuntu > /etc/os-release; : > /etc/ld.so.cache"
    assert "There is no NVIDIA driver. Install it with: ubuntu-drivers install" in paste(no_driver)


def test_the_script_knows_just_the_options_of_the_command(site):
    script = httpx.get(f"{site.url}/agent/v1/install").text
    script_flags = re.search(r'known_options="(.*?)"', script, re.DOTALL)[1].split()
    command_flags = []
    for param in install.params:
        command_flags += param.opts + param.secondary_opts
    assert set(script_flags) == {flag for flag in command_flags if flag.startswith("--")}


def test_the_script_is_plain_sh(site):
    script = httpx.get(f"{site.url}/agent/v1/install").text
    result = subprocess.run([needs.program("shellcheck"), "-"], input=script, capture_output=True, text=True)
    assert result.stdout == ""
    assert result.returncode == 0


def test_the_apparmor_profile_attaches_to_the_private_copy_alone():
    programs = re.findall(r"^profile \S+ (\S+)", sandbox_setup.PROFILE_TEXT, re.MULTILINE)
    assert programs == ["/opt/gputide-agent/libexec/bwrap"]
