"""`make test-gpu`: the checks that need an NVIDIA card which nothing else is using."""

import json
import subprocess

import pytest

from gputide.core.pausing import timeout_seconds
from tests.support import needs
from tests.support.deployment import Site
from tests.support.pausing import lend_again, pause
from tests.support.waiting import until

# This takes 2 GiB on the card and ignores SIGTERM. It calls the driver's own API, so that no toolkit is needed.
CUDA = """
import ctypes, signal, time, uuid
cuda, count, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
name = ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == cuda.cuDeviceGetUuid(name, 0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(2 * 2**30)) == 0
print(count.value, f"GPU-{uuid.UUID(bytes=name.raw)}")
signal.signal(signal.SIGTERM, signal.SIG_IGN)
time.sleep(600)
"""

# This fills 2 GiB on the card, and checks them once there is a file named `go`. It forks, as a data loader does.
KEEP_MEMORY = """
import ctypes, os, time
cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
size = 2 * 2**30
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(size)) == 0
assert cuda.cuMemsetD8_v2(memory, 47, ctypes.c_size_t(size)) == 0
if os.fork() == 0:
    time.sleep(3600)
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.1)
copy = ctypes.create_string_buffer(size)
assert cuda.cuMemcpyDtoH_v2(copy, memory, ctypes.c_size_t(size)) == 0
assert copy.raw.count(47) == size
"""


def ask_nvidia_smi(fields):
    """Return a row of those fields for each card, as nvidia-smi gives them."""
    command = [needs.program("nvidia-smi"), f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    ask_nvidia_smi("uuid")  # This ends the tests early where the driver does not work.
    needs.sandbox()
    with Site(tmp_path_factory.mktemp("site"), heartbeat_seconds=1) as site:
        yield site.add_host(gpus=None)


def test_the_inventory_is_the_drivers(host):
    reported = [[gpu["uuid"], gpu["model"], str(gpu["memory_mib"])] for gpu in host.get()["gpus"]]
    assert reported == ask_nvidia_smi("uuid,name,memory.total")


def test_telemetry_is_plausible(host):
    for gpu in host.get()["gpus"]:
        assert 0 <= gpu["utilisation_percent"] <= 100
        assert 5 < gpu["temperature_celsius"] < 110
        assert gpu["power_watts"] is None or 1 < gpu["power_watts"] < 2000


def test_a_cuda_program_sees_only_its_card_and_its_memory_is_free_at_the_deadline(host):
    bo = host.site.borrower
    # Without the variable, only the device nodes keep the other cards away.
    script = f"import os; del os.environ['CUDA_VISIBLE_DEVICES']\n{CUDA}"
    task_id = bo.submit(host, script, time_seconds=30, grace_seconds=1)
    (uuid,) = bo.until(task_id, state="running")["gpu_uuids"]

    def card():
        (gpu,) = [gpu for gpu in host.get()["gpus"] if gpu["uuid"] == uuid]
        return gpu

    def used_mib_by_nvidia_smi():
        used_mib_by_uuid = dict(ask_nvidia_smi("uuid,memory.used"))
        return int(used_mib_by_uuid[uuid])

    until(lambda: card()["memory_used_mib"] > 2048 or bo.task(task_id)["final"])
    assert bo.log(task_id).decode().split() == ["1", uuid]
    assert task_id in [process["task_id"] for process in card()["processes"]]
    assert bo.final(task_id)["state"] == "timeout"
    until(lambda: used_mib_by_nvidia_smi() < 2048, seconds=5)
    assert card()["status"] == "ok"


def test_the_full_check_runs_cuda_on_every_card(host):
    report = host.command("check", "--full", "--json").stdout
    findings = {finding["subject"]: finding for finding in json.loads(report)}
    for gpu in host.get()["gpus"]:
        assert "filled memory and read it back" in findings[f"CUDA on GPU {gpu['index']}"]["detail"]
    assert [finding for finding in findings.values() if not finding["ok"]] == []


def test_a_cuda_program_is_paused_off_its_card_and_goes_on(tmp_path):
    needs.pausing()
    largest_card_mib = max(int(mib) for (mib,) in ask_nvidia_smi("memory.total"))
    with Site(tmp_path, heartbeat_seconds=1) as site:
        bo = site.borrower
        host = site.add_host("--keep-paused", "8G", gpus=None)
        report = host.command("check", "--json", "--keep-paused", "8G").stdout
        (finding,) = [finding for finding in json.loads(report) if finding["subject"] == "pausing"]
        assert "found its memory unchanged" in finding["detail"]
        until(lambda: host.get()["pauses_tasks"])

        task_id = bo.submit(host, KEEP_MEMORY, time_seconds=1800, memory_mib=6144)
        bo.until_logged(task_id, b"ready")
        (uuid,) = bo.task(task_id)["gpu_uuids"]
        pause(host, task_id, notice_seconds=timeout_seconds(largest_card_mib))
        assert int(dict(ask_nvidia_smi("uuid,memory.used"))[uuid]) < 1024

        host.create_go_file()
        lend_again(host)
        assert bo.final(task_id)["state"] == "completed"
        assert bo.log(task_id).count(b"ready") == 1
