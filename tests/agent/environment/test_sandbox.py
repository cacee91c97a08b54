"""What a task can see and do inside its sandbox."""

import json
import os
import shutil

import pytest

from gputide.agent.environment.sandbox import NoSandbox, open_sandbox
from gputide.core.errors import GputideError
from tests.support import needs
from tests.support.faults import open_folder


def test_programs_find_what_they_expect(host):
    script = """
import getpass, json, multiprocessing, os, pathlib, sys, tempfile
multiprocessing.Lock()  # needs /dev/shm
for path in (pathlib.Path.home() / ".cache", tempfile.mktemp(), "result", os.environ["GPUTIDE_PROGRESS_FILE"]):
    open(path, "w").close()
with open("/dev/stdout", "w") as stdout:
    print(json.dumps(dict(os.environ, name=getpass.getuser(), unbuffered=sys.stdout.write_through)), file=stdout)
"""
    log = host.run("python", "-c", script, env={"GREETING": "a b\nc"})
    variables = json.loads(log)
    assert variables["GREETING"] == "a b\nc"
    assert variables["OMP_NUM_THREADS"] == "2"
    assert variables["GPUTIDE_ATTEMPT"] == "1"
    assert variables["name"]
    assert variables["unbuffered"] is True
    assert "AGENT_SECRET" not in variables
    assert (host.folder.work / "result").exists()


def test_a_task_is_unprivileged_and_sees_only_its_own_processes(sandbox):
    log = sandbox.run("sh", "-c", "id -u; grep CapEff /proc/self/status; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    uid, capabilities, visible_processes = log.split("\n", 2)
    assert uid != "0"
    assert capabilities == "CapEff:\t0000000000000000"
    assert "hunter2" not in visible_processes
    assert "gputide.agent.supervisor" not in visible_processes


def test_a_task_reads_only_what_is_shared_and_writes_only_its_own(sandbox):
    shared = sandbox.public_dir / "shared"
    private = sandbox.public_dir / "private"
    for folder in (shared, private):
        folder.mkdir()
        folder.chmod(0o777)
        (folder / "file").write_text("x")
    script = """
import os, sys
print(*(os.path.exists(path) for path in sys.argv[1:4]), *(os.access(path, os.W_OK) for path in sys.argv[4:]))
"""
    paths = [shared / "file", private / "file", sandbox.folder.grant_file, shared, "/usr", "/etc", "/"]
    log = sandbox.run("python", "-c", script, *paths, shared_folders=[shared])
    exists = log.split()[:3]
    is_writable = log.split()[3:]
    assert exists == ["True", "False", "False"]
    assert is_writable == ["False", "False", "False", "False"]


def test_sharing_a_folder_above_the_agents_state_does_not_expose_it(sandbox):
    script = "import os, sys; print(os.path.exists(sys.argv[1]))"
    log = sandbox.run("python", "-c", script, sandbox.folder.grant_file, shared_folders=[sandbox.public_dir])
    assert log == "False\n"


def test_only_the_booked_cards_nodes_are_there_and_cuda_numbers_them_from_zero(sandbox):
    devices = sandbox.public_dir / "devices"
    devices.mkdir()
    for name in ("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1", "nvidia2", "nvidia3"):
        (devices / name).touch()
    log = sandbox.run("sh", "-c", "cd /dev; echo nvidia* $CUDA_VISIBLE_DEVICES", dev_folder=devices, minors=[1, 3])
    assert set(log.split()) == {"nvidiactl", "nvidia-uvm", "nvidia1", "nvidia3", "0,1"}


def test_cards_are_listed_in_the_order_in_which_cuda_numbers_them(host):
    log = host.run("sh", "-c", "echo $GPUTIDE_GPU_UUIDS $CUDA_VISIBLE_DEVICES", minors=[3, 1])
    uuids, numbers = log.split()
    assert uuids == "GPU-1,GPU-3"
    assert numbers == ("1,3" if host.mode == "unconfined" else "0,1")


def test_without_a_sandbox_the_owner_is_told_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoSandbox, match=r"bwrap is not installed.*apt install bubblewrap.*--unconfined"):
        open_sandbox(tmp_path)


def test_a_network_that_cannot_start_is_not_blamed_on_the_sandbox(tmp_path, monkeypatch):
    needs.sandbox()
    with open_folder() as programs:
        (programs / "slirp4netns").symlink_to(shutil.which("false"))
        monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        with pytest.raises(GputideError, match=r"^Sandboxes work here, but not with --allow-network.*/dev/net/tun"):
            open_sandbox(tmp_path, network=True)
