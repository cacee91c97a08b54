"""Pausing a CUDA process on a real agent and in a real sandbox, with stubs for the driver's two libraries."""

import json

import pytest

from gputide.agent.state.state_files import AttemptFolder
from tests.support import cuda, needs
from tests.support.deployment.clients import unix
from tests.support.faults import open_folder
from tests.support.nvml import card
from tests.support.pausing import give_notice, lend_again, pause
from tests.support.waiting import until

CARD_MIB = 800
IDLE_CARD = card(cuda.uuid_of(0), total=CARD_MIB)
PAUSE_SECONDS = 11
GRACE_SECONDS = 1

# This keeps a number only on its card, and has a forked child as a data loader would. It outlives SIGTERM.
KEEP_A_NUMBER = """
import ctypes, os, signal, time
cuda, context, memory, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4)) == 0
assert cuda.cuMemsetD32_v2(memory, 4711, ctypes.c_size_t(1)) == 0
if os.fork() == 0:
    time.sleep(600)
signal.signal(signal.SIGTERM, lambda *_: print("got SIGTERM", flush=True))
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.02)
cuda.cuMemcpyDtoH_v2(ctypes.byref(number), memory, ctypes.c_size_t(4))
print("found", number.value)
"""


@pytest.fixture
def library():
    needs.pausing()
    with open_folder() as folder:
        yield cuda.StubCuda(folder)


@pytest.fixture
def untested_host(site, driver, library):
    driver.show(IDLE_CARD)
    flags = ["--keep-paused", "2G", *library.flags]
    return site.add_host(*flags, gpus=None, env=driver.env | library.env, wrapper=library.wrapper)


@pytest.fixture
def host(untested_host, library):
    assert check_pausing(untested_host, library)["ok"]
    untested_host.agent.restart()  # Its next report would come only after some seconds.
    until(lambda: untested_host.get()["pauses_tasks"])
    library.take_checkpoint_calls()
    return untested_host


def check_pausing(host, library):
    findings = json.loads(host.command("check", "--json", "--keep-paused", "2G", *library.flags).stdout)
    (finding,) = [finding for finding in findings if finding["subject"] == "pausing"]
    return finding


def start(host):
    task_id = host.site.borrower.submit(host, KEEP_A_NUMBER, time_seconds=600, grace_seconds=GRACE_SECONDS)
    host.site.borrower.until_logged(task_id, b"ready")
    return task_id


def is_launched_as_pausable(host):
    (folder,) = [folder for folder in AttemptFolder.all_in(host.state_dir) if folder.is_running()]
    return folder.read_launch().pausing is not None


def history(host, task_id):
    return " ".join(event["message"] for event in host.site.borrower.results(f"tasks/{task_id}/events/"))


def test_pausing_is_offered_only_after_a_cuda_process_has_been_paused_and_resumed(untested_host, library):
    assert "has not been tested" in untested_host.get()["pause_obstacle"]

    library.fail(0, "cuCheckpointProcessCheckpoint", 999)
    finding = check_pausing(untested_host, library)
    assert not finding["ok"]
    assert "cuCheckpointProcessCheckpoint gave CUDA_ERROR_UNKNOWN" in finding["detail"]

    library.mend()
    detail = check_pausing(untested_host, library)["detail"]
    assert "found its memory unchanged" in detail
    assert "2 GiB is set aside." in detail


def test_an_old_driver_is_not_asked_to_pause(site, driver, library):
    driver.show(IDLE_CARD)
    host = site.add_host("--keep-paused", "2G", gpus=None, env=driver.env | {"NVML_STUB_DRIVER": "575.51"})
    assert host.get()["pause_obstacle"] == "It needs driver 580 or later, and this is 575.51."


def test_the_calls_come_in_order_and_a_restore_waits_for_an_empty_card(host, driver, library):
    bo = host.site.borrower
    task_id = start(host)
    pause(host, task_id, PAUSE_SECONDS)
    assert library.take_checkpoint_calls() == ["Lock", "Checkpoint"]
    (paused,) = host.site.owner.results(f"hosts/{host.id}/paused/")
    assert paused["memory_mib"] > 300

    # This is too little to count as someone's use of the card, and too much for the task to fit beside it.
    driver.show(card(cuda.uuid_of(0), total=CARD_MIB, used=CARD_MIB - 100))
    lend_again(host)
    bo.until(task_id, attempt=2, reason="paused")
    assert library.take_checkpoint_calls() == []

    driver.show(IDLE_CARD)
    host.create_go_file()
    assert bo.final(task_id)["state"] == "completed"
    assert library.take_checkpoint_calls() == ["Restore", "Unlock"]
    assert bo.log(task_id).endswith(b"found 4711\n")


@pytest.mark.parametrize(
    ("function", "fault", "cause"),
    [
        pytest.param("Lock", cuda.WAIT, "It took more than the 11 s", id="a hang"),
        pytest.param("Checkpoint", 999, "cuCheckpointProcessCheckpoint gave CUDA_ERROR_UNKNOWN", id="an error"),
        pytest.param("Checkpoint", cuda.WRONG_ANSWER, "Something was left on the card", id="memory left"),
    ],
)
def test_after_a_failed_pause_the_task_is_stopped_by_the_same_deadline(host, library, function, fault, cause):
    bo = host.site.borrower
    task_id = start(host)
    library.fail(0, f"cuCheckpointProcess{function}", fault)
    give_notice(host, PAUSE_SECONDS)
    (reclaim,) = host.get()["reclaims"]

    bo.until(task_id, state="pending")
    assert cause in history(host, task_id)
    assert b"got SIGTERM" in bo.log(task_id)
    (attempt,) = host.site.owner.results(f"hosts/{host.id}/reservations/")
    assert unix(attempt["ended_at"]) < unix(reclaim["free_by"]) + 1
    host.until_idle()


def test_a_reclaim_at_once_does_not_wait_for_a_pause_that_hangs(host, library):
    task_id = start(host)
    library.fail(0, "cuCheckpointProcessCheckpoint", cuda.WAIT)
    give_notice(host, PAUSE_SECONDS)
    until(lambda: library.take_checkpoint_calls() == ["Lock"])

    assert "1 task stopped" in host.command("reclaim").stderr
    host.site.borrower.until(task_id, state="pending")
    assert "The host was taken back first" in history(host, task_id)

    library.mend()
    host.command("reclaim", "--undo")
    lend_again(host)
    until(lambda: host.site.borrower.log(task_id).count(b"ready") == 2)
    assert is_launched_as_pausable(host)


def test_after_a_failed_restore_the_task_starts_again_and_is_never_paused(host, library):
    bo = host.site.borrower
    task_id = start(host)
    pause(host, task_id, PAUSE_SECONDS)
    library.fail(0, "cuCheckpointProcessRestore", 2)
    lend_again(host)
    until(lambda: bo.log(task_id).count(b"ready") == 2)
    assert "It could not be restored" in history(host, task_id)
    assert bo.task(task_id)["saved_seconds"] == 0
    assert not is_launched_as_pausable(host)


def test_a_host_that_no_longer_offers_pausing_still_restores_a_task(host, library):
    task_id = start(host)
    pause(host, task_id, PAUSE_SECONDS)
    (host.state_dir / "gputide-cuda/pausing.json").unlink()
    host.agent.restart()
    until(lambda: not host.get()["pauses_tasks"])
    host.create_go_file()
    lend_again(host)
    assert host.site.borrower.final(task_id)["state"] == "completed"
    assert host.site.borrower.log(task_id).count(b"ready") == 1
