"""The CUDA test on a real agent and in a real sandbox, with stubs for the driver's two libraries."""

import json
import os

import pytest

from tests.support import cuda, needs
from tests.support.faults import open_folder
from tests.support.nvml import card
from tests.support.waiting import until

CARDS = [card(cuda.uuid_of(number), minor=number) for number in range(2)]


@pytest.fixture
def driver(driver):
    driver.show(*CARDS)
    return driver


@pytest.fixture
def library():
    with open_folder() as folder:
        yield cuda.StubCuda(folder)


@pytest.fixture
def host(site, driver, library):
    return site.add_host(*library.flags, gpus=None, env=driver.env, wrapper=library.wrapper, lend=False)


def check(host, *options):
    """Run `gputide agent check`, and return its findings by subject."""
    findings = json.loads(host.command("check", "--json", *options).stdout)
    return {finding["subject"]: finding for finding in findings}


def first_card(host):
    return host.get()["gpus"][0]


def running_cuda_tests(host):
    return list(host.state_dir.glob("attempts/*/trial-*/launch.json"))


def test_a_card_on_which_cuda_fails_is_withheld_before_its_first_task_until_the_owner_overrules(site, host, library):
    bo = site.borrower
    library.fail(0, "cuDevicePrimaryCtxRetain", 999)
    task_id = bo.submit(host, "print('ran')", time_seconds=30)
    assert first_card(host)["status"] == "ok", "nothing is tested outside lent time"

    host.lend(gpu_uuids=[cuda.uuid_of(0)])
    until(lambda: first_card(host)["status"] == "withdrawn")
    assert "cuDevicePrimaryCtxRetain gave CUDA_ERROR_UNKNOWN (999)" in first_card(host)["fault"]
    assert host.get()["gpus"][1]["status"] == "ok"
    assert bo.task(task_id)["attempt"] == 0
    # The site is shared, so its owner also hears that the hosts of earlier tests have gone.
    alerts = [notice["body"] for notice in site.owner.results("notices/") if notice["host"] == host.id]
    assert any("gputide agent overrule 0" in alert for alert in alerts)

    host.agent.restart()
    assert "has no GPU '5'" in host.command("overrule", "5").stderr
    assert "is lent whatever" in host.command("overrule", "0").stderr
    assert bo.final(task_id)["state"] == "completed"


def test_a_card_is_tested_once_and_a_task_waits_for_that(site, host, library):
    library.fail(0, "cuInit", cuda.WAIT)
    host.lend(gpu_uuids=[cuda.uuid_of(0)])
    task_id = site.borrower.submit(host, "pass")
    until(lambda: running_cuda_tests(host))
    assert site.borrower.task(task_id)["attempt"] == 0
    library.mend()
    assert site.borrower.final(task_id)["state"] == "completed"

    # The card is not tested again, so a later fault does not hold up the next task.
    library.fail(0, "cuInit", 999)
    assert site.borrower.run(host, "pass")["state"] == "completed"


def test_taking_the_host_back_ends_a_cuda_test(site, host, library):
    library.fail(0, "cuInit", cuda.WAIT)
    host.lend(gpu_uuids=[cuda.uuid_of(0)])
    task_id = site.borrower.submit(host, "pass")
    until(lambda: running_cuda_tests(host))
    host.command("reclaim")
    until(lambda: not running_cuda_tests(host), seconds=30)
    assert site.borrower.cancel(task_id)["attempt"] == 0


def test_the_owners_own_check_tells_faults_from_tests_that_could_not_run(host, library):
    for function, code, cause in [
        ("cuMemsetD32_v2", cuda.WRONG_ANSWER, "is not what was written"),
        ("cuDeviceGetUuid", cuda.WRONG_ANSWER, "but CUDA shows it GPU-ffff"),
        ("cuInit", 802, "nvidia-fabricmanager"),
    ]:
        library.fail(0, function, code)
        findings = check(host, *library.flags)
        assert cause in findings["CUDA on GPU 0"]["detail"]
        assert findings["CUDA on GPU 0"]["ok"] is False
        assert findings["CUDA on GPU 1"]["ok"] is True

    library.fail(1, "cuInit", cuda.CRASH)
    findings = check(host, *library.flags)
    assert findings["CUDA on GPU 1"]["unknown"] is True
    assert "filled memory and read it back (CUDA 13.0)" in findings["CUDA on GPU 0"]["detail"]
    host.agent.restart()
    until(lambda: [gpu["status"] for gpu in host.get()["gpus"]] == ["ok", "ok"])


def test_a_card_that_the_owner_or_a_task_has_is_left_alone(site, host, driver, library):
    host.lend(gpu_uuids=[cuda.uuid_of(1)])
    task_id = site.borrower.submit(host, "import time; time.sleep(600)", grace_seconds=0)
    site.borrower.until(task_id, state="running")
    driver.show(card(cuda.uuid_of(0), used=900, pid=os.getpid(), pid_mib=800), CARDS[1])
    findings = check(host, *library.flags)
    assert "it is not idle" in findings["CUDA on GPU 0"]["detail"]
    assert "it is not idle" in findings["CUDA on GPU 1"]["detail"]
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)


def test_the_full_check_needs_no_server_and_names_neither_it_nor_a_secret(site, host, library):
    site.close_hosts()
    index = "http://owner:hunter2@127.0.0.1:9/simple"
    report = host.command("check", "--full", "--package-index", index, "--server", "http://127.0.0.1:9").stdout
    for subject in ("system", "cgroups", "driver", "PyTorch", "memory limit", "open files", "device nodes", "Xids"):
        assert f"  {subject}  " in report
    assert "A task built and loaded a module" in report
    assert "It found the cards in the order in which they were listed" in report
    assert "127.0.0.1" not in report
    assert "hunter2" not in report


def test_the_check_names_a_card_that_is_not_there_and_a_build_of_pytorch_that_may_not_suit(host):
    findings = check(host, "--gpus", "0,7", "--torch-build", "cu118")
    assert findings["GPU 7"]["ok"] is False
    assert "The driver and cards call for the package index's own build" in findings["PyTorch"]["detail"]


def test_with_no_cuda_library_the_answer_is_unknown_and_the_card_is_lent(site, driver):
    host = site.add_host(gpus=None, env=driver.env)
    assert site.borrower.run(host, "pass")["state"] == "completed"
    finding = check(host, *needs.isolation_flags())["CUDA on GPU 0"]
    assert finding["unknown"] is True
    assert "libcuda.so.1" in finding["detail"]
