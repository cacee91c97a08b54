import getpass
import os
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.support.nvml import StubDriver, card
from tests.support.waiting import until

# Her processes are real ones of her own account, which the stub driver shows on the card.
ACCOUNT = "daemon" if os.geteuid() == 0 else getpass.getuser()
AS_HER = {"user": ACCOUNT} if os.geteuid() == 0 else {}


@pytest.mark.parametrize("ends_holds", [False, True], ids=["left alone", "ended"])
def test_a_student_wants_a_gpu_and_a_shell_for_the_afternoon(site, mailbox, tmp_path, ends_holds):
    bo, driver = site.borrower, StubDriver(tmp_path)
    driver.show(card("GPU-a"))
    host = site.add_host(*["--end-holds"] * ends_holds, lend=False, gpus=None, env=driver.env)
    site.says("teams", "add", "lab", "bo", "olga", "--owner", user=site.root)
    site.says("teams", "add", "lab", "bo", "--member", user=site.owner)
    offer = ["offer", host.name, "--team", "lab", "--lend-to", "none", "--holds", "--ssh", "gpu1.example.org"]
    site.says(*offer, "--account", f"bo={ACCOUNT}", user=site.owner)
    site.says("lend", host.name, "always", "--tz", "UTC", user=site.owner)

    def on_the_card(process):
        driver.show(card("GPU-a", used=4000, pid=process.pid, pid_mib=3990))

    # 1. and 2. She books the afternoon, and is told how to get in.
    told = site.says("hold", "--time", "15s", "--at", "now")
    for line in (f"ssh {ACCOUNT}@gpu1.example.org", "CUDA_VISIBLE_DEVICES=0", "ssh -L 8888:localhost:8888"):
        assert line in told
        assert line in mailbox.text("bo@example.org", "has started")
    (hold,) = site.json("ls")
    assert "Hold of 1 GPU" in httpx.get(site.json("calendar")["url"]).text

    with ExitStack() as stack:
        hers, others = (stack.enter_context(subprocess.Popen(["sleep", "600"], **user)) for user in (AS_HER, {}))
        stack.callback(lambda: (hers.kill(), others.kill()))

        # 3. Someone else on her card is reported to both, and her own process counts as the hold's.
        if AS_HER:
            on_the_card(others)
            assert "A process of root is on GPU 0" in mailbox.text("bo@example.org", "out of turn")
            assert "which bo holds" in mailbox.text("olga@example.org", "out of turn")
        on_the_card(hers)
        until(lambda: [process["task_id"] for process in host.get()["gpus"][0]["processes"]] == [hold["id"]])

        # 4. She is warned before the end, and her process is ended only where the owner has chosen that.
        assert f"gputide extend {hold['id']}" in mailbox.text("bo@example.org", "about to be stopped")
        assert bo.final(hold["id"])["reason"] == "hold_over"
        assert "overstay" in site.owner.events(f"hosts/{host.id}")
        assert (hers.poll() is not None, others.poll()) == (ends_holds, None)
    driver.show(card("GPU-a"))

    # 4. If she never comes, the card goes to the tasks that wait.
    site.says("offer", host.name, "--account", "bo=nobody-is-here", "--no-show", "3s", user=site.owner)
    hold = site.json("hold", "--time", "4h")
    waiting = bo.submit(host, "pass")
    assert (bo.final(hold["id"])["reason"], bo.final(waiting)["state"]) == ("no_show", "completed")
    assert "Nobody had come" in site.says("notices")
