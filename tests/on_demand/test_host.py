"""`make test-host`: a stock Debian in a virtual machine, set up by nothing but the command that an owner pastes.

The tests share that machine, and run in the order in which they stand here.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from gputide.agent.environment import sandbox_setup
from gputide.core.agent_version import agent_version
from tests.support.deployment import Site, from_now, unix
from tests.support.host_image import HostImage
from tests.support.index import PackageIndex
from tests.support.released import RELEASES, Release
from tests.support.virtual_machine import OUTSIDE, VirtualMachine
from tests.support.waiting import until

SUITE = os.environ.get("DEBIAN") or "bookworm"
PYTHON_VERSION = {"bookworm": "3.11", "trixie": "3.13"}[SUITE]
# Debian 13 can have sudo-rs, which is Ubuntu's sudo from 25.10 on.
USE_ITS_SUDO = "export PATH=/usr/lib/cargo/bin:$PATH; "
SET_A_VARIABLE = """export NO_PROXY="olga's,localhost"; """
# With no KVM the machine is some twenty times as slow as a real one.
PATIENCE_SECONDS = 1500

STUBBORN = """
import signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("started")
time.sleep(3600)  # stubborn
"""
WAITS_FOR_A_FILE = """
import os, time
print("started")
while not os.path.exists("go"):
    time.sleep(0.2)
"""
SAVES_WHEN_TOLD_TO_STOP = """
import os, signal, sys, time
if os.path.exists("saved"):
    sys.exit(not os.path.exists("/dev/nvidia-uvm"))
def save(*_):
    time.sleep(2)
    with open("saved", "w") as file:
        file.write("in the grace")
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
print("started")
time.sleep(3600)
"""
CONNECTS = """
import socket, sys
for address in sys.argv[1:]:
    host, port = address.split(":")
    print(socket.socket().connect_ex((host, int(port))) == 0)
"""
TRAIN = """
import os
import torch
from torch import nn

torch.manual_seed(0)
points = torch.randn(4096, 2)
labels = (points.norm(dim=1) > 1.2).long()
model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
optimiser = torch.optim.Adam(model.parameters(), 0.01)

first = 1
if os.path.exists("checkpoint.pt"):
    saved = torch.load("checkpoint.pt")
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    first = saved["epoch"] + 1
    print("resumed after epoch", saved["epoch"])

for epoch in range(first, 16):
    for batch, wanted in zip(points.split(32), labels.split(32)):
        loss = nn.functional.cross_entropy(model(batch), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "epoch": epoch}, "checkpoint.pt")
    print("epoch", epoch, "is saved")

torch.save(model.state_dict(), "model.pt")
print("torch", torch.__version__, "accuracy", (model(points).argmax(1) == labels).float().mean().item())
"""


def with_inside_address(site):
    """Give the site the address at which the virtual machine reaches it."""
    site.env["GPUTIDE_PUBLIC_URL"] = f"http://{OUTSIDE}:{site.port}"
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with with_inside_address(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site


@pytest.fixture(scope="module")
def released_site(tmp_path_factory):
    """A site of the latest release. The test that uses it starts it."""
    release = Release(RELEASES[-1], tmp_path_factory.mktemp("release"))
    return with_inside_address(Site(tmp_path_factory.mktemp("released"), program=release.program))


@pytest.fixture(scope="module")
def index(site, tmp_path_factory):
    with closing(PackageIndex(tmp_path_factory.mktemp("index"))) as index:
        index.download_agent_dependencies(site.url, PYTHON_VERSION)
        index.inside_url = f"http://{OUTSIDE}:{index.port}"
        yield index


@pytest.fixture(scope="module")
def machine(site, released_site, index, tmp_path_factory, request):
    image = HostImage(SUITE, request.config.rootpath / ".venv/host-images")
    shutil.copytree(image.mirror, index.folder / "debian")
    ports = [site.port, released_site.port, index.port]
    with closing(VirtualMachine(image, tmp_path_factory.mktemp("vm"), f"{index.inside_url}/debian", ports)) as machine:
        machine.await_boot()
        yield machine


@pytest.fixture(scope="module")
def host(site, index, machine):
    return install(site, index, machine, "--allow-network")


def install(site, index, machine, *options):
    """Add a host, paste its install command into the machine, answer its questions, and lend it."""
    added = site.owner.ok("POST", "hosts/", {"name": "lab-1"})
    pasted = [added["install_command"], "--package-index", index.inside_url, *options]
    output = machine.run_in_a_terminal(USE_ITS_SUDO + SET_A_VARIABLE + " ".join(pasted))
    print(output)

    def get():
        return site.owner.ok("GET", f"hosts/{added['id']}/")

    host = SimpleNamespace(id=added["id"], install_output=output, get=get)
    wait_patiently(lambda: host.get()["status"] == "online")
    site.says("lend", "lab-1", "always", user=site.owner)
    return host


def wait_patiently(condition):
    return until(condition, PATIENCE_SECONDS, every=1)


def start_task(bo, host, script, time_seconds=3000, **fields):
    """Submit a script, and return the task's id once it has printed "started"."""
    task_id = bo.submit(host, script, time_seconds=time_seconds, **fields)
    wait_patiently(lambda: b"started" in bo.log(task_id) or bo.task(task_id)["final"])
    assert not bo.task(task_id)["final"], bo.task(task_id)
    return task_id


def wait_until_final(bo, task_id):
    wait_patiently(lambda: bo.task(task_id)["final"])
    return bo.task(task_id)


def let_it_finish(bo, machine, task_id):
    machine.run("sudo sh -c 'cd /var/lib/gputide-agent/attempts/*/box/work && touch go'")
    task = wait_until_final(bo, task_id)
    assert task["state"] == "completed"
    assert task["attempt"] == 1


def count_systemd_reloads(machine):
    return machine.run("sudo journalctl --boot _PID=1 --output cat").count("Reloading")


def test_a_command_with_mistakes_names_them_all_and_changes_nothing(site, machine):
    command = site.owner.ok("POST", "hosts/", {"name": "mistaken"})["install_command"]
    listing = "dpkg-query --show; ls /opt /var/lib/apt/lists; cat /etc/passwd"
    before = machine.run(listing)
    refused = machine.try_run(f"{command}x --allow-netwrok --containers podman --yes")
    assert refused.returncode == 1
    for problem in ("no option --allow-netwrok", "join token is unknown", "podman, which is not installed"):
        assert problem in refused.stdout
    assert machine.run(listing) == before


def test_the_pasted_command_installs_what_is_missing_and_the_full_check_passes(host, machine):
    assert "python3-venv gcc libc6-dev python3-dev bubblewrap slirp4netns." in host.install_output
    assert "olga's,localhost" in machine.run("sudo cat /etc/gputide-agent.env")
    findings = json.loads(machine.run("sudo gputide agent check --full --json"))
    assert [finding for finding in findings if finding["unknown"]] == []
    subjects = {finding["subject"] for finding in findings}
    assert subjects >= {"compiler", "memory limit", "CUDA on GPU 0", "CUDA on GPU 1", "CUDA on 2 cards"}
    assert machine.try_run("/opt/gputide-agent/libexec/bwrap --version").returncode == 126


def test_the_apparmor_profile_attaches_to_tasks_and_not_to_the_systems_bubblewrap(site, host, machine):
    """Debian does not restrict user namespaces, so the installer leaves the profile out, and it is loaded here."""
    if SUITE == "bookworm":
        pytest.skip("Debian 12's AppArmor is too old for the profile")
    machine.run(f"echo {shlex.quote(sandbox_setup.PROFILE_TEXT)} | sudo apparmor_parser --replace")
    task = wait_until_final(site.borrower, site.borrower.submit(host, "print(open('/proc/self/attr/current').read())"))
    assert site.borrower.log(task["id"]).startswith(b"gputide-bwrap")
    assert machine.run("bwrap --unshare-all --ro-bind / / --proc /proc cat /proc/self/attr/current") == "unconfined\n"


def test_a_task_is_gone_at_its_deadline_with_the_server_and_the_agent_down(site, host, machine):
    bo = site.borrower
    task_id = start_task(bo, host, STUBBORN, time_seconds=60, grace_seconds=2)
    stop_at = unix(bo.until(task_id, state="running")["reserved_until"])
    site.server.kill()
    machine.run("sudo systemctl stop gputide-agent")
    assert machine.try_run("pgrep --uid gputide-task python").returncode == 0
    machine.run("while pgrep --uid gputide-task >/dev/null; do sleep 0.2; done")
    print(f"It was seen to be gone {time.time() - stop_at - 2:.1f} s after its grace.")
    site.server.start()
    site.await_server()
    machine.run("sudo systemctl start gputide-agent")
    task = wait_until_final(bo, task_id)
    assert task["state"] == "timeout"
    assert unix(task["ended_at"]) - stop_at == pytest.approx(2, abs=1)


def test_a_task_over_its_memory_is_killed_and_the_agent_is_not(site, host, machine):
    agent_pid = machine.run("systemctl show --property=MainPID gputide-agent")
    task = wait_until_final(site.borrower, site.borrower.submit(host, "b'x' * 600 * 2**20", memory_mib=128))
    assert task["reason"] == "out_of_memory"
    assert machine.run("systemctl show --property=MainPID gputide-agent") == agent_pid


def test_a_task_in_its_own_scope_keeps_its_limits_through_a_reload_and_a_restart_of_the_unit(site, host, machine):
    task_id = start_task(site.borrower, host, WAITS_FOR_A_FILE, memory_mib=256)
    machine.run("sudo systemctl daemon-reload && sudo systemctl restart gputide-agent")
    pid = machine.run("pgrep --uid gputide-task python").strip()
    group = machine.run(f"cat /proc/{pid}/cgroup").strip().removeprefix("0::")
    assert re.match(r"/gputide.slice/gputide-task-\w+.scope/", group)
    assert int(machine.run(f"cat /sys/fs/cgroup{group}/memory.max")) == 256 * 2**20
    assert re.search(r"Max open files +65536", machine.run(f"cat /proc/{pid}/limits"))
    let_it_finish(site.borrower, machine, task_id)


def test_only_a_task_that_asks_has_a_network_and_it_does_not_reach_the_hosts_loopback(site, index, host):
    bo = site.borrower
    # In a task's network, 10.0.2.2 would be the host's loopback, where sshd listens.
    addresses = [f"{OUTSIDE}:{index.port}", "10.0.2.2:22"]
    with_network = wait_until_final(bo, bo.submit(host, CONNECTS, *addresses, network=True))
    assert bo.log(with_network["id"]).split() == [b"True", b"False"]
    without_network = wait_until_final(bo, bo.submit(host, CONNECTS, *addresses))
    assert bo.log(without_network["id"]).split() == [b"False", b"False"]


def test_a_reboot_gives_a_task_its_grace_and_afterwards_it_goes_on_with_cudas_nodes(site, host, machine):
    bo = site.borrower
    task_id = start_task(bo, host, SAVES_WHEN_TOLD_TO_STOP, resumable=True)
    machine.reboot()
    task = wait_until_final(bo, task_id)
    assert task["state"] == "completed"
    assert task["attempt"] == 2
    assert bo.output(task_id, "saved") == "in the grace"
    assert "The CUDA test of GPU" in machine.run("sudo journalctl --boot --unit gputide-agent")


def test_an_upgrade_harms_no_task_keeps_the_options_and_does_not_reload_systemd(site, host, machine):
    module = "/opt/gputide-agent/versions/*/lib/*/site-packages/gputide/agent/state/clock.py"
    machine.run(f"echo '# of another release' | sudo tee --append {module} && sudo systemctl restart gputide-agent")
    wait_patiently(lambda: host.get()["agent_version"] != agent_version())
    task_id = start_task(site.borrower, host, WAITS_FOR_A_FILE)
    reloads_before = count_systemd_reloads(machine)
    assert "so run this with sudo" in machine.try_run("gputide agent upgrade").stdout
    upgrade_output = machine.run("sudo gputide agent upgrade")
    assert "Upgraded from" in upgrade_output
    wait_patiently(lambda: host.get()["agent_version"] == agent_version())
    assert host.get()["network"] is True
    assert count_systemd_reloads(machine) == reloads_before
    machine.run("sudo systemctl daemon-reload")
    assert count_systemd_reloads(machine) > reloads_before, "a reload would have shown"
    let_it_finish(site.borrower, machine, task_id)


def test_a_pytorch_project_trains_is_taken_back_resumes_and_brings_its_results_home(site, index, host, tmp_path):
    if SUITE != "bookworm":
        pytest.skip("one release of Debian is enough for this")
    index.download("torch==2.13.0", "numpy", python_version=PYTHON_VERSION)
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "requirements.txt").write_text("torch\nnumpy\n")
    bo = site.borrower
    command = [*site.program, "run", "--mem", "2G", "--time", "1h", "--resumable", "--", "python", "train.py"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=site.cli_environment(), **streams) as borrowers_terminal:
        try:
            tasks = wait_patiently(lambda: [task for task in bo.results("tasks/") if not task["final"]])
            task_id = tasks[0]["id"]
            wait_patiently(lambda: b"epoch 3 is saved" in bo.log(task_id) or bo.task(task_id)["final"])
            reclaim = ["reclaim", "lab-1", "--mode", "now", "--until", from_now(3600), "--yes"]
            reclaim_output = site.says(*reclaim, user=site.owner)
            assert "confirms" in reclaim_output
            wait_patiently(lambda: bo.task(task_id)["state"] in ("pending", "scheduled"))
            site.says("reclaim", "lab-1", "--undo", user=site.owner)
            output = borrowers_terminal.communicate(timeout=PATIENCE_SECONDS)[0]
        finally:
            borrowers_terminal.kill()
    print(output)
    assert borrowers_terminal.returncode == 0
    assert int(re.search(r"resumed after epoch (\d+)", output)[1]) >= 3
    assert output.count("epoch 1 is saved") == 1
    assert float(re.search(r"accuracy ([\d.]+)", output)[1]) > 0.95
    assert (tmp_path / "model.pt").stat().st_size > 0


def test_uninstalling_leaves_nothing_but_system_packages(host, machine):
    machine.run("sudo gputide agent uninstall --yes")
    assert machine.run("sudo find /etc /opt /usr/local /var/lib -iname '*gputide*'") == ""
    assert machine.try_run("id gputide-task").returncode == 1


def test_the_last_releases_service_is_upgraded_under_a_running_task(released_site, index, machine):
    with released_site as site:
        # That release's script has no way to be told of an index for the agent's own packages.
        pip_settings = f"[global]\\nindex-url = {index.inside_url}\\ntrusted-host = {OUTSIDE}\\n"
        machine.run(f"printf '{pip_settings}' | sudo tee /etc/pip.conf")
        host = install(site, index, machine, "--gpus", "1", "--yes")
        task_id = start_task(site.borrower, host, WAITS_FOR_A_FILE)
        site.upgrade()
        assert httpx.get(f"{site.url}/agent/v1/served-agent").json()["version"] != host.get()["agent_version"]
        machine.run(f"curl -fsS http://{OUTSIDE}:{site.port}/agent/v1/install | sh -s -- --keep-options --yes")
        wait_patiently(lambda: host.get()["agent_version"] == agent_version())
        wait_patiently(lambda: [gpu["status"] for gpu in host.get()["gpus"]] == ["withdrawn", "ok"])
        assert machine.run("systemctl show --value --property=NeedDaemonReload gputide-agent") == "no\n"
        let_it_finish(site.borrower, machine, task_id)
        resumable = wait_until_final(site.borrower, site.borrower.submit(host, "pass", resumable=True))
        assert resumable["state"] == "completed"
