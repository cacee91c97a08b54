"""Who is told what, and when."""

import pytest

from reservations.services.notices import outbox
from tests.reservations.cast import later

BO = "bo@example.org"
OLGA = "olga@example.org"


def test_a_failure_is_mailed_with_its_last_lines_as_a_terminal_would_show_them(lab, bo, mailbox):
    task = bo.book(name="first\r\nBcc: eve@example.org")
    log = b"early\n" + b"line\n" * 18 + b"10%\r\x1b[32m100%\x1b[0m\nKeyError: \xff\x00\n"
    token = lab.start(task)
    lab.put(f"attempts/{token}/log", log)
    lab.finish(task, 1)
    outbox.send_due()
    text = mailbox.text(BO, "has failed").replace("\r\n", "\n")
    assert "early" not in text
    assert "\n100%\nKeyError: \N{REPLACEMENT CHARACTER}\n" in text
    assert f"http://testserver/tasks/{task.id}/" in text
    assert mailbox.messages[-1]["Bcc"] is None


def test_what_is_mailed_goes_by_the_task_or_else_the_user_and_all_is_in_the_app(lab, bo, mailbox):
    bo.ok("PATCH", "me/", {"muted_notices": ["started"]})
    usual = bo.book()
    own = bo.book(notify=["started"])
    lab.run(usual)
    lab.run(own)
    outbox.send_due()
    assert [subject.split(":")[0] for subject in mailbox.subjects(BO)] == [
        f"Task {usual.id} has finished",
        f"Task {own.id} has started",
    ]

    bo.ok("POST", "notices/read/", {"ids": bo.listed("notices/", "id")[:1]})
    assert len(bo.notices) == 4
    assert len(bo.listed("notices/?is_read=false", "id")) == 3


def test_a_borrower_is_told_of_a_move_and_of_a_coming_stop_with_the_reason(lab, owner, bo):
    running = bo.book()
    bo.book(not_before=later(900))
    lab.start(running)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "notice", "notice_seconds": 120})
    assert bo.notices == ["started", "stopping", "moved"]

    moved, stopping, _ = bo.listed("notices/", "body")
    assert "took its GPUs back" in moved
    assert "stopped Mon 1 Mar 2027 12:02 UTC" in stopping


@pytest.mark.parametrize(
    ("fields", "lent_seconds", "advice"),
    [
        ({"time_seconds": 3600}, 36000, "gputide extend"),
        ({"time_seconds": None}, 3650, "not free"),
        ({"time_seconds": None}, 36000, None),
    ],
)
def test_a_stop_that_cannot_be_put_off_is_announced_once(world, bo, fields, lent_seconds, advice):
    lab = world.machine(lend=False)
    lab.lend(end=lent_seconds)
    lab.start(bo.book(**fields))
    world.jump(2980)
    world.wait(60)
    *warnings, _started = bo.listed("notices/", "body")
    if advice is None:
        assert warnings == []
    else:
        assert len(warnings) == 1
        assert advice in warnings[0]


def test_ones_own_cancellation_is_no_news_but_an_admins_is(lab, admin, bo):
    own = bo.book()
    other = bo.book()
    lab.start(own)
    bo.ok("POST", f"{own.path}cancel/")
    lab.finish(own, 143, stopped=True)
    admin.browser().post("/admin/reservations/task/", {"action": "cancel", "_selected_action": other.id})
    assert bo.listed("notices/", "task") == [other.id, own.id]


def test_all_owners_hear_once_of_a_lost_gpu_a_full_disk_and_a_silent_host(world, admin, owner, outsider, mailbox):
    lab = world.machine(models=["T4", "T4"])
    admin.create_team("vision", owners=[owner, outsider])
    owner.ok("PATCH", lab.path, {"team": "vision"})
    lab.gpus.pop()
    for free_mib in (900, 1100, 800):
        lab.report["disk_free_mib"] = free_mib
        lab.beat()
    lab.connected = False
    world.wait(70)
    outbox.send_due()
    assert mailbox.subjects(OLGA) == mailbox.subjects("otto@example.org")
    assert sorted(mailbox.subjects(OLGA)) == ["lab has a full disk", "lab has lost a GPU", "lab is offline"]
