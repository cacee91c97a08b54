"""Having a real host pause a task, and letting the task go on."""

from tests.support.waiting import until

# The pause begins at once if the notice leaves just the time that it may take.
SIMULATED_NOTICE_SECONDS = 3


def give_notice(host, seconds=SIMULATED_NOTICE_SECONDS):
    host.site.owner.ok("POST", f"hosts/{host.id}/reclaim/", {"mode": "notice", "notice_seconds": seconds})


def pause(host, task_id, notice_seconds=SIMULATED_NOTICE_SECONDS):
    """Take the host back with notice, and return the task once it is paused."""
    give_notice(host, notice_seconds)
    return host.site.borrower.until(task_id, reason="paused")


def lend_again(host):
    host.site.owner.ok("DELETE", f"hosts/{host.id}/reclaim/")


def add_pausing_host(site, *flags, room="2G", **options):
    host = site.add_host("--keep-paused", room, *flags, **options)
    until(lambda: host.get()["pauses_tasks"])
    return host
