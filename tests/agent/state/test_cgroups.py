"""The limits on a task's memory, CPUs and processes."""

from pathlib import Path

from gputide.agent.state import cgroups
from gputide.agent.state.cgroups import Cgroups
from tests.support import needs
from tests.support.slow_cpu import cgroup_with_cores


def test_running_out_of_memory_is_told_apart_and_comes_with_the_peak(host_with_cgroups):
    host_with_cgroups.start("python", "-c", "b'x' * 300 * 2**20", memory_mib=64)
    status = host_with_cgroups.wait()
    assert status.exit_code == 137
    assert status.out_of_memory
    assert 60 <= status.peak_memory_mib <= 64
    assert not any(Path(group).exists() for group in host_with_cgroups.folder.read_launch().cgroups)


def test_a_task_within_its_memory_is_not_blamed_for_it(host_with_cgroups):
    host_with_cgroups.run("python", "-c", "b'x' * 100 * 2**20")
    status = host_with_cgroups.folder.read_status()
    assert not status.out_of_memory
    assert 100 <= status.peak_memory_mib < 256


def test_a_task_gets_no_more_cpu_time_than_it_booked(host_with_cgroups):
    script = """
import os, time
began, child = time.time(), os.fork()
while time.time() < began + 1.5:
    pass
if child:
    os.wait()
    print(sum(os.times()[:4]) / (time.time() - began))
"""
    cpus_used = float(host_with_cgroups.run("python", "-c", script, cpus=1))
    assert cpus_used < 1.2


def test_a_task_cannot_start_processes_without_end(host_with_cgroups):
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
    thread_count = int(host_with_cgroups.run("python", "-c", script, memory_mib=1024))
    assert 4000 < thread_count < cgroups.MAX_PROCESSES


def test_shared_memory_is_as_large_as_the_tasks_memory(sandbox):
    log = sandbox.run("sh", "-c", "head -c 1G /dev/zero > /dev/shm/batch && echo ok", memory_mib=8192)
    assert log == "ok\n"


def test_a_task_may_book_more_cpus_than_the_agent_itself_is_allowed():
    needs.cgroups()
    with cgroup_with_cores(0.5) as agents_group:
        groups = Cgroups({"cpu": agents_group}).create("a", cpus=2, memory_mib=64, supervisor=None)
        cgroups.remove(groups)
    assert groups == [str(agents_group / "gputide-a")]


def test_where_no_group_can_be_made_nothing_is_called_enforced(tmp_path):
    (tmp_path / "membership").write_text("4:memory:/\n")
    assert Cgroups.find(tmp_path, tmp_path / "membership").enforced == []


def test_version_2_gets_its_own_files_written_and_read(tmp_path):
    """This uses plain files laid out as the kernel's are, since a machine has either version but seldom both."""
    (tmp_path / "cgroup.controllers").write_text("cpu memory pids")
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory pids")
    host_cgroups = Cgroups.find(tmp_path)
    group = tmp_path / "gputide/gputide-a"
    group.mkdir()
    limits = {"memory.max": str(64 * 2**20), "memory.swap.max": "0", "cpu.max": "200000 100000", "pids.max": "4096"}
    for name in limits:
        (group / name).touch()
    groups = host_cgroups.create("a", cpus=2, memory_mib=64, supervisor=None)
    assert {path.name: path.read_text() for path in group.iterdir()} == limits
    (group / "memory.events").write_text("oom 1\noom_kill 1\n")
    (group / "memory.peak").write_text(f"{63 * 2**20}\n")
    assert cgroups.ran_out_of_memory(groups)
    assert cgroups.peak_memory_mib(groups) == 63
