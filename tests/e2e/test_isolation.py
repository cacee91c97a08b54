"""The table in docs/owners/isolation.md, tried row by row."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.engines import IMAGE, engine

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


def documented(page, mode):
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in page.split("\n\n")[3].splitlines()]
    agent = "yes" if os.geteuid() == 0 else "no"
    return {row[0]: row[rows[0].index(mode)].replace("as the agent", agent) for row in rows[2:]}


@pytest.mark.parametrize("mode", ["sandbox", "podman", "docker", "unconfined"])
def test_each_mode_reaches_what_the_docs_say(site, request, mode):
    needs.sandbox()
    needs.program("busybox")
    with ExitStack() as stack:
        public = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        for folder in (public, public / "shared", public / "other"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
            (folder / "file").write_text("x")
        flags, env, fields = ["--share", public / "shared"], {"OWNERS_SECRET": "x"}, {}
        if mode in ("podman", "docker"):
            flags += ["--containers", mode, "--registry", "localhost"]
            env, fields = env | stack.enter_context(engine(mode)), {"image": IMAGE}
        host = site.add_host(*flags, *["--unconfined"] * (mode == "unconfined"), env=env)
        script = "\n".join(
            f"if ({probe}) >/dev/null 2>&1; then echo yes; else echo no; fi" for probe in PROBES.values()
        )
        places = {"PUBLIC": public, "STATE": host.state_dir, "AGENT": host.agent.popen.pid, "PORT": site.port}
        fields |= {"command": ["sh", "-c", script], "env": {name: str(value) for name, value in places.items()}}
        answers = site.borrower.log(site.borrower.final(site.borrower.submit(host, "", **fields))["id"]).decode()
        host.until_idle()
    page = (request.config.rootpath / "docs/owners/isolation.md").read_text()
    assert dict(zip(PROBES, answers.split(), strict=True)) == documented(
        page, "container" if "image" in fields else mode
    )
