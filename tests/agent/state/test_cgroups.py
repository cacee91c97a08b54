from pathlib import Path

from gputide.agent.state import cgroups
from gputide.agent.state.cgroups import Cgroups


def test_running_out_of_memory_is_told_apart_and_comes_with_the_peak(limited):
    limited.start("python", "-c", "b'x' * 300 * 2**20", memory_mib=64)
    status = limited.wait()
    assert (status.exit_code, status.out_of_memory, 60 <= status.peak_memory_mib <= 64) == (137, True, True)
    assert not any(Path(group).exists() for group in limited.folder.launch().cgroups)


def test_a_task_within_its_memory_is_not_blamed_for_it(limited):
    limited.run("python", "-c", "b'x' * 100 * 2**20")
    status = limited.folder.status()
    assert (status.out_of_memory, 100 <= status.peak_memory_mib < 256) == (False, True)


def test_a_task_gets_no_more_cpu_time_than_it_booked(limited):
    script = """
import os, time
began, child = time.time(), os.fork()
while time.time() < began + 1.5:
    pass
if child:
    os.wait()
    print(sum(os.times()[:4]) / (time.time() - began))
"""
    assert float(limited.run("python", "-c", script, cpus=1)) < 1.2


def test_a_task_cannot_start_processes_without_end(limited):
    script = """
import threading
threading.stack_size(2**16)
never = threading.Event()
for count in range(5000):
    try:
        threading.Thread(target=never.wait, daemon=True).start()
    except RuntimeError:
        break
print(count)
"""
    assert 4000 < int(limited.run("python", "-c", script, memory_mib=1024)) < cgroups.MAX_PROCESSES


def test_shared_memory_is_as_large_as_the_tasks_memory(sandbox):
    assert sandbox.run("sh", "-c", "head -c 1G /dev/zero > /dev/shm/batch && echo ok", memory_mib=8192) == "ok\n"


def test_where_no_group_can_be_made_nothing_is_called_enforced(tmp_path):
    (tmp_path / "membership").write_text("4:memory:/\n")
    assert Cgroups.find(tmp_path, tmp_path / "membership").enforced == []


def test_version_2_gets_its_own_files_written_and_read(tmp_path):
    """On plain files laid out as the kernel's are, since a machine has either version but seldom both."""
    (tmp_path / "cgroup.controllers").write_text("cpu memory pids")
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory pids")
    found, group = Cgroups.find(tmp_path), tmp_path / "gputide/gputide-a"
    group.mkdir()
    limits = {"memory.max": str(64 * 2**20), "memory.swap.max": "0", "cpu.max": "200000 100000", "pids.max": "4096"}
    for name in limits:
        (group / name).touch()
    groups = found.create("a", cpus=2, memory_mib=64, supervisor=None)
    assert {path.name: path.read_text() for path in group.iterdir()} == limits
    (group / "memory.events").write_text("oom 1\noom_kill 1\n")
    (group / "memory.peak").write_text(f"{63 * 2**20}\n")
    assert (cgroups.ran_out_of_memory(groups), cgroups.peak_memory_mib(groups)) == (True, 63)
