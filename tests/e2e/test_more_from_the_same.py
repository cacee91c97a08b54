"""Right-sizing, standby tasks and the learned policy, in the running service."""

import pytest
from playwright.sync_api import expect

from tests.support import needs
from tests.support.browser import fill, is_sound, press, set_password
from tests.support.deployment import Site, from_now, unix
from tests.support.models import model

SAVES = """
import pathlib, signal, sys, time
checkpoint = pathlib.Path("checkpoint")
if checkpoint.exists():
    sys.exit(print("resumed from", checkpoint.read_text()))
signal.signal(signal.SIGTERM, lambda *_: (checkpoint.write_text("step 7"), sys.exit(0)))
print("working")
time.sleep(600)
"""


def test_a_standby_task_makes_way_within_the_promise_and_resumes(either, tmp_path):
    host, api = either.add_host(), either.borrower
    flags = ["--standby", "--resumable", "--host", host.name, "-d"]
    done = either.cli("run", *flags, "--", "python", "-c", SAVES, cwd=tmp_path)
    assert "It would start now" in done.stderr
    api.until_logged(standby := done.stdout.strip(), b"working")
    guaranteed = api.final(api.submit(host, "print('first')"))
    assert unix(guaranteed["started_at"]) <= unix(guaranteed["promised_start"])
    ended = api.final(standby)
    assert (guaranteed["state"], ended["state"], ended["attempt"]) == ("completed", "completed", 2)
    assert b"resumed from step 7" in api.log(standby)


@pytest.fixture
def greedy(site, tmp_path):
    """A workload whose past runs asked for 2 GiB and used 20 MiB."""
    workload = tmp_path.name
    rows = "".join(f"{1_700_000_000 + 99 * n},{workload},1,1,2048,5,20\n" for n in range(30))
    (tmp_path / "past.csv").write_text(
        f"submitted_at,workload,gpus,cpus,memory_mib,run_seconds,peak_memory_mib\n{rows}"
    )
    site.says("history", "import", tmp_path / "past.csv", user=site.add_user(f"admin-{workload[-20:]}", "--admin"))
    return workload


def test_a_task_that_was_trimmed_too_far_runs_again_as_it_asked(site, greedy, tmp_path):
    needs.cgroups()
    site.add_host()
    asked = ["--workload", greedy, "--mem", "2G", "--time", "2m"]
    command = ["--", "python", "-c", "print(len(b'x' * 2**29))"]
    quote = site.says("run", "--dry-run", *asked, *command, cwd=tmp_path)
    assert "You asked for 2 GiB of memory; 256 MiB should be as fast. Accept that with --right-size." in quote
    task = site.json("run", "--right-size", *asked, *command, cwd=tmp_path)
    assert (task["state"], task["attempt"], task["memory_mib"]) == ("completed", 2, 2048)


def test_one_click_accepts_a_smaller_size(site, greedy, chromium):
    site.add_host()
    page = set_password(chromium.visitor(site.url), site.password_link("bo"))
    page.goto("/book/")
    page.get_by_text("More options").click()
    fill(page, {"Command": "true", "Workload": greedy, "Memory": "2G"})
    expect(offer := page.get_by_role("button", name="Right-size it")).to_be_visible()
    assert is_sound(page)
    offer.click()
    expect(page.locator("#command-line")).to_contain_text("--right-size")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#status")).to_contain_text("It asked for 1 CPU and 2 GiB")


def test_the_learned_policy_chooses_the_host_but_cannot_miss_a_deadline(tmp_path):
    model(prefers="delay").write(path := tmp_path / "learned.json")
    with Site(tmp_path, policy="learned", learned_model=path) as site:
        soon, late, api = site.add_host(), site.add_host(lend=False), site.borrower
        late.lend(start=from_now(3600))
        assert api.until(api.submit(soon, "pass", host=None), state="scheduled")["host"] == late.id
        hurried = api.final(api.submit(soon, "pass", host=None, deadline=from_now(1800)))
        assert (hurried["state"], hurried["host"]) == ("completed", soon.id)
