"""Tasks that outlast a window, a host or their prediction, with real processes."""

from tests.support.deployment import Site, from_now
from tests.support.nvml import StubDriver, card
from tests.support.waiting import processes_with, until

# Each attempt counts two steps on from its checkpoint, and then stays until it is stopped.
COUNTS = """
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


def output(api, task_id, path):
    return api.get(f"tasks/{task_id}/outputs/{path}").text


def test_a_counting_script_finishes_across_three_short_windows_on_two_hosts(site):
    """Both ways of being stopped run side by side, since each takes three windows of real time."""
    hosts = [site.add_host(lend=False, gpus="2xRTX 4090") for _ in range(2)]
    for number, host in enumerate([*hosts, hosts[0]]):
        opens = 2 + number * (WINDOW_SECONDS + 1)
        host.lend(opens + WINDOW_SECONDS, start=from_now(opens))
    api, fields = site.borrower, {"resumable": True, "resume_args": ["--resume"], "grace_seconds": 1, "host": None}
    tasks = [api.submit(hosts[0], COUNTS, how, **fields) for how in ("saves on SIGTERM", "is killed in mid-save")]
    for task_id in tasks:
        task, log = api.final(task_id), api.log(task_id).decode()
        assert (task["state"], task["attempt"], output(api, task_id, "checkpoint")) == (
            "completed",
            3,
            "1 2 3 4 5 6 end",
        ), log
        assert [line for line in log.splitlines() if line.startswith("step")] == [f"step {n}" for n in range(1, 7)]
        assert f"attempt 2, on {hosts[1].name}" in log
        assert "promise_broken" not in api.events(f"tasks/{task_id}")


def test_a_host_that_dies_costs_only_the_work_since_the_last_snapshot(tmp_path):
    script = """
import pathlib, time
saved = pathlib.Path("checkpoint")
if saved.exists():
    print("found", saved.read_text())
else:
    saved.write_text("epoch 1")
    time.sleep(600)
"""
    with Site(tmp_path, snapshot_seconds=1, heartbeat_seconds=1, host_offline_seconds=3, host_lost_seconds=4) as site:
        doomed, api = site.add_host(), site.borrower
        task_id = api.submit(doomed, script, resumable=True, host=None)
        until(lambda: output(api, task_id, "checkpoint") == "epoch 1")
        doomed.agent.kill()
        site.add_host()
        assert (api.final(task_id)["state"], api.log(task_id).splitlines()[-1]) == ("completed", b"found epoch 1")


def test_a_task_that_outlasts_its_prediction_completes(tmp_path):
    with Site(tmp_path, default_run_seconds=1) as site:
        api = site.borrower
        task = api.final(api.submit(site.add_host(), "import time; time.sleep(3)", time_seconds=None))
        assert (task["state"], task["attempt"], task["prediction"]["reserved_seconds"]) == ("completed", 1, 1)


def test_shares_run_side_by_side_and_one_that_exceeds_its_share_is_stopped(site, tmp_path):
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a"))
    host, api = site.add_host(gpus=None, env=driver.env), site.borrower
    assert "shares" in site.cli("offer", host.name, "--gpu-shares", user=site.owner).stdout
    script = "import os, time; print(os.environ['GPUTIDE_GPU_SHARE_MIB']); time.sleep(600)"
    modest, greedy = (api.submit(host, script, host.name + word, gpu_share_mib=4000, memory_mib=200) for word in "ab")
    for task_id in (modest, greedy):
        api.until_logged(task_id, b"4000")
    driver.show(card("GPU-a", used=4100, pid=processes_with(f"{host.name}b")[-1].pid, pid_mib=4100))
    assert (api.final(greedy)["reason"], api.task(modest)["state"]) == ("share_exceeded", "running")
