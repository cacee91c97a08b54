"""Tasks that outlast a window, a host or their prediction, with real processes."""

from tests.support.deployment import Site, from_now
from tests.support.nvml import card
from tests.support.waiting import processes_with, until

# Each attempt counts two steps on from its checkpoint, and then stays until it is stopped.
COUNTS_TO_SIX = """
import os, pathlib, signal, sys, time
checkpoint = pathlib.Path("checkpoint")
counted = checkpoint.read_text().removesuffix(" end").split() if "--resume" in sys.argv else []
assert not counted or checkpoint.read_text().endswith(" end"), "the checkpoint is torn"
def save(hang=False):
    with checkpoint.open("w") as file:
        file.write(" ".join(counted))
        file.flush()
        time.sleep(600 * hang)
        file.write(" end")
if sys.argv[1] == "saves on SIGTERM":
    signal.signal(signal.SIGTERM, lambda *_: (save(), sys.exit(0)))
for _ in range(2):
    counted.append(str(len(counted) + 1))
    print("step", counted[-1])
if len(counted) == 6:
    save()
elif sys.argv[1] == "saves on SIGTERM":
    time.sleep(600)
else:
    save()
    time.sleep(1)
    counted.append("lost")
    save(hang=True)
"""
WINDOW_SECONDS = 17
SAVES_ONCE_AND_HANGS = """
import pathlib, time
saved = pathlib.Path("checkpoint")
if saved.exists():
    print("found", saved.read_text())
else:
    saved.write_text("epoch 1")
    time.sleep(600)
"""


def test_a_counting_script_finishes_across_three_short_windows_on_two_hosts(site):
    """Both ways of being stopped run side by side, since each takes three windows of real time."""
    bo = site.borrower
    first = site.add_host(lend=False, gpus="2xRTX 4090")
    second = site.add_host(lend=False, gpus="2xRTX 4090")
    for number, host in enumerate([first, second, first]):
        opens_in_seconds = 2 + number * (WINDOW_SECONDS + 1)
        host.lend(opens_in_seconds + WINDOW_SECONDS, start=from_now(opens_in_seconds))
    fields = {"resumable": True, "resume_args": ["--resume"], "grace_seconds": 1, "host": None}
    task_ids = [bo.submit(first, COUNTS_TO_SIX, how, **fields) for how in ("saves on SIGTERM", "is killed in mid-save")]
    for task_id in task_ids:
        task = bo.final(task_id)
        log = bo.log(task_id).decode()
        assert task["state"] == "completed", log
        assert task["attempt"] == 3, log
        assert bo.output(task_id, "checkpoint") == "1 2 3 4 5 6 end", log
        steps = [line for line in log.splitlines() if line.startswith("step")]
        assert steps == [f"step {number}" for number in range(1, 7)]
        assert f"attempt 2, on {second.name}" in log
        assert "promise_broken" not in bo.event_kinds(f"tasks/{task_id}")


def test_a_host_that_dies_costs_only_the_work_since_the_last_snapshot(tmp_path, prepared):
    settings = {"snapshot_seconds": 1, "heartbeat_seconds": 1, "host_offline_seconds": 3, "host_lost_seconds": 4}
    with Site(tmp_path, prepared=prepared, **settings) as site:
        bo = site.borrower
        dying_host = site.add_host()
        task_id = bo.submit(dying_host, SAVES_ONCE_AND_HANGS, resumable=True, host=None)
        until(lambda: bo.output(task_id, "checkpoint") == "epoch 1")
        dying_host.agent.kill()
        site.add_host()
        assert bo.final(task_id)["state"] == "completed"
        assert bo.log(task_id).splitlines()[-1] == b"found epoch 1"


def test_a_task_that_outlasts_its_prediction_completes(tmp_path, prepared):
    with Site(tmp_path, prepared=prepared, default_run_seconds=1) as site:
        bo = site.borrower
        task = bo.run(site.add_host(), "import time; time.sleep(3)", time_seconds=None)
        assert task["state"] == "completed"
        assert task["attempt"] == 1
        assert task["prediction"]["reserved_seconds"] == 1


def test_shares_run_side_by_side_and_one_that_exceeds_its_share_is_stopped(site, driver, marker):
    driver.show(card("GPU-a"))
    host = site.add_host(gpus=None, env=driver.env)
    bo = site.borrower
    assert "shares" in site.cli("offer", host.name, "--gpu-shares", user=site.owner).stdout
    script = "import os, time; print(os.environ['GPUTIDE_GPU_SHARE_MIB']); time.sleep(600)"
    modest = bo.submit(host, script, gpu_share_mib=4000, memory_mib=200)
    greedy = bo.submit(host, script, marker, gpu_share_mib=4000, memory_mib=200)
    for task_id in (modest, greedy):
        bo.until_logged(task_id, b"4000")
    driver.show(card("GPU-a", used=4100, pid=processes_with(marker)[-1].pid, pid_mib=4100))
    assert bo.final(greedy)["reason"] == "share_exceeded"
    assert bo.task(modest)["state"] == "running"
