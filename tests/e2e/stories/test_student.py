"""A student holds a GPU from a terminal."""

import httpx
import pytest

from tests.support.idle_processes import CAN_SWITCH_USER, HOLDER_ACCOUNT, holders_process, idle_process
from tests.support.nvml import busy_card, card
from tests.support.waiting import until


@pytest.mark.parametrize("host_flags", [[], ["--end-holds"]], ids=["left alone", "ended"])
def test_a_student_wants_a_gpu_and_a_shell_for_the_afternoon(site, mailbox, driver, host_flags):
    bo = site.borrower
    driver.show(card("GPU-a"))
    host = site.add_host(*host_flags, lend=False, gpus=None, env=driver.env)
    site.says("teams", "add", "lab", "bo", "olga", "--owner", user=site.root)
    site.says("teams", "add", "lab", "bo", "--member", user=site.owner)
    offer = ["offer", host.name, "--team", "lab", "--lend-to", "none", "--holds", "--ssh", "gpu1.example.org"]
    site.says(*offer, "--account", f"bo={HOLDER_ACCOUNT}", user=site.owner)
    site.says("lend", host.name, "always", "--tz", "UTC", user=site.owner)

    # 1. and 2. She books the afternoon, and is told how to get in.
    instructions = site.says("hold", "--time", "15s", "--at", "now")
    for line in (f"ssh {HOLDER_ACCOUNT}@gpu1.example.org", "CUDA_VISIBLE_DEVICES=0", "ssh -L 8888:localhost:8888"):
        assert line in instructions
        assert line in mailbox.text("bo@example.org", "has started")
    (hold,) = site.json("ls")
    calendar_url = site.json("calendar")["url"]
    assert "Hold of 1 GPU" in httpx.get(calendar_url).text

    with holders_process() as her_process, idle_process() as strangers_process:
        # 3. Someone else on her card is reported to both, and her own process counts as the hold's.
        if CAN_SWITCH_USER:
            driver.show(busy_card("GPU-a", strangers_process.pid))
            assert "A process of root is on GPU 0" in mailbox.text("bo@example.org", "out of turn")
            assert "which bo holds" in mailbox.text("olga@example.org", "out of turn")
        driver.show(busy_card("GPU-a", her_process.pid))
        until(lambda: [process["task_id"] for process in host.get()["gpus"][0]["processes"]] == [hold["id"]])

        # 4. She is warned before the end, and her process is ended only where the owner has chosen that.
        assert f"gputide extend {hold['id']}" in mailbox.text("bo@example.org", "about to be stopped")
        assert bo.final(hold["id"])["reason"] == "hold_over"
        assert "overstay" in site.owner.event_kinds(f"hosts/{host.id}")
        if "--end-holds" in host_flags:
            assert her_process.poll() is not None
        else:
            assert her_process.poll() is None
        assert strangers_process.poll() is None
    driver.show(card("GPU-a"))

    # 5. If she never comes, the card goes to the tasks that wait.
    site.says("offer", host.name, "--account", "bo=nobody-is-here", "--no-show", "3s", user=site.owner)
    hold = site.json("hold", "--time", "4h")
    waiting = bo.submit(host, "pass")
    assert bo.final(hold["id"])["reason"] == "no_show"
    assert bo.final(waiting)["state"] == "completed"
    assert "Nobody had come" in site.says("notices")
