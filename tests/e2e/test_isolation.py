"""The table in docs/owners/isolation.md, tried row by row."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.engines import IMAGE, running_engine

# Each row of the table has a command that succeeds if the task can do what the row says.
PROBES = {
    "write its own folder, `HOME` and `/tmp`": 'touch a "$HOME/a" "$TMPDIR/a"',
    "read a folder given to `--share`": 'cat "$PUBLIC/shared/file"',
    "write there": 'touch "$PUBLIC/shared/new"',
    "read the host's other files, even those that all its users may": 'cat "$PUBLIC/other/file"',
    "read the agent's secret, other tasks' folders or other users' caches": 'test -e "$STATE/identity.json"',
    "see the host's processes": 'test -e "/proc/$AGENT"',
    "read the agent's environment variables": "cat /proc/[0-9]*/environ | grep -a OWNERS_SECRET=",
    "connect to the host's loopback ports": 'busybox wget -q -O - "http://127.0.0.1:$PORT/healthz"',
    "hold a capability": "grep 'CapEff:.*[1-9a-f]' /proc/self/status",
}


def documented_answers(page, column):
    """Return the "yes" or "no" in one column of the page's table, for each row."""
    table = page.split("\n\n")[3]
    header, _rule, *rows = [split_cells(line) for line in table.splitlines()]
    answer_for_the_agent = "yes" if os.geteuid() == 0 else "no"
    position = header.index(column)
    return {row[0]: row[position].replace("as the agent", answer_for_the_agent) for row in rows}


def split_cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


@pytest.fixture
def public_folder():
    """A folder that every user may write to. It has the folders `shared` and `other`, with a file in each."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        public = Path(name)
        for folder in (public, public / "shared", public / "other"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
            (folder / "file").write_text("x")
        yield public


def try_probes(site, host, public_folder, **fields):
    """Run all probes in one task, and return the "yes" or "no" for each row."""
    script = "\n".join(f"if ({probe}) >/dev/null 2>&1; then echo yes; else echo no; fi" for probe in PROBES.values())
    env = {
        "PUBLIC": str(public_folder),
        "STATE": str(host.state_dir),
        "AGENT": str(host.agent.popen.pid),
        "PORT": str(site.port),
    }
    task = site.borrower.run(host, "", command=["sh", "-c", script], env=env, **fields)
    answers = site.borrower.log(task["id"]).decode().split()
    host.until_idle()
    return dict(zip(PROBES, answers, strict=True))


@pytest.mark.parametrize("mode", ["sandbox", "podman", "docker", "unconfined"])
def test_each_mode_reaches_what_the_docs_say(site, public_folder, request, mode):
    needs.sandbox()
    needs.program("busybox")
    page = (request.config.rootpath / "docs/owners/isolation.md").read_text()
    flags = ["--share", public_folder / "shared"]
    env = {"OWNERS_SECRET": "x"}
    if mode in ("podman", "docker"):
        with running_engine(mode) as engine:
            host = site.add_host(*flags, *engine.agent_flags, env=env | engine.env)
            assert try_probes(site, host, public_folder, image=IMAGE) == documented_answers(page, "container")
    else:
        if mode == "unconfined":
            flags.append("--unconfined")
        host = site.add_host(*flags, env=env)
        assert try_probes(site, host, public_folder) == documented_answers(page, mode)
