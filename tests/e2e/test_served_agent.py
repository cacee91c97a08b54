"""The wheel that a server hands out, installed by pip alone into an empty environment."""

import subprocess
import sys

import httpx
import pytest

from gputide.core.agent_version import agent_version
from tests.support.deployment import Site, clean_environment, from_now
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("served_agent")

COUNTS_ITS_STARTS = """
import os, pathlib, time
starts = pathlib.Path("starts")
before = starts.read_text() if starts.exists() else ""
starts.write_text(before + "x")
print("started", flush=True)
time.sleep(0 if before else 600)
"""
WAITS_FOR_A_FILE = """
import os, time
print("started", flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, prepared):
    with Site(tmp_path_factory.mktemp("site"), prepared=prepared) as site:
        yield site


@pytest.fixture(scope="module")
def environment(site, tmp_path_factory):
    """A virtual environment that has only the served wheel and its dependencies."""
    folder = tmp_path_factory.mktemp("served")
    wheel = folder / httpx.get(f"{site.url}/agent/v1/served-agent").json()["wheel"]
    wheel.write_bytes(httpx.get(f"{site.url}/agent/v1/{wheel.name}", timeout=60).content)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    result = subprocess.run([folder / "env/bin/pip", "install", wheel], capture_output=True, env=clean_environment())
    assert result.returncode == 0, result.stderr.decode()
    return folder / "env"


@pytest.fixture
def add_host(site, environment):
    # Neither the packages nor the uv of the environment that runs the tests may stand in for missing ones.
    variables = {"PYTHONPATH": "", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    yield lambda *flags: site.add_host(*flags, program=[environment / "bin/gputide"], env=variables)
    site.close_hosts()


def test_it_runs_plain_resumable_and_package_installing_tasks(site, add_host, index):
    bo = site.borrower
    host = add_host("--package-index", index.url)
    assert host.get()["agent_version"] == agent_version()
    assert bo.run(host, "pass")["state"] == "completed"
    requirements = [{"upload": bo.upload(b"six"), "path": "requirements.txt"}]
    assert bo.run(host, "import six", install=True, inputs=requirements)["state"] == "completed"

    resumable = bo.submit(host, COUNTS_ITS_STARTS, resumable=True)
    bo.until_logged(resumable, b"started")
    host.reclaim_now(until=from_now(2))
    assert bo.final(resumable)["state"] == "completed"
    assert bo.output(resumable, "starts") == "xx"


def test_a_crash_is_reported_with_its_traceback_and_an_upgrade_mends_it_under_a_running_task(
    site, add_host, environment
):
    bo = site.borrower
    (packages,) = environment.glob("lib/*/site-packages")
    with (packages / "gputide/agent/supervisor/checkpoints.py").open("a") as module:
        module.write("import a_package_that_is_missing\n")
    host = add_host()
    assert host.get()["agent_version"] != agent_version()
    assert "No module named 'a_package_that_is_missing'" in host.command("check", "--unconfined").stdout

    crashed = bo.submit(host, "pass", resumable=True)
    until(lambda: bo.event_kinds(f"tasks/{crashed}").count("host_fault") == 2)
    assert bo.cancel(crashed)["attempt"] == 0
    assert bo.log(crashed) == b""
    alerts = [notice for notice in site.owner.results("notices/") if "crash" in notice["title"]]
    alert = alerts[0]
    assert "Traceback (most recent call last)" in alert["body"]
    assert "No module named 'a_package_that_is_missing'" in alert["body"]

    running = bo.submit(host, WAITS_FOR_A_FILE, time_seconds=600)
    bo.until_logged(running, b"started")
    upgraded = host.command("upgrade")
    assert "Restart the agent" in upgraded.stderr, upgraded.stderr
    host.agent.restart()
    until(lambda: host.get()["agent_version"] == agent_version())
    until(lambda: len(list(host.state_dir.glob("attempts/*"))) == 1)
    host.create_go_file()
    assert bo.final(running)["state"] == "completed"
    assert bo.task(running)["attempt"] == 1
    assert bo.run(host, "pass", resumable=True)["state"] == "completed"
    assert "already" in host.command("upgrade").stderr
