"""Right-sizing, in the running service."""

import pytest
from playwright.sync_api import expect

from tests.support import needs
from tests.support.browser import assert_accessible, fill, press


@pytest.fixture
def greedy_workload(site, tmp_path):
    """The name of a workload whose past runs asked for 2 GiB and used 20 MiB."""
    workload = tmp_path.name
    header = "submitted_at,workload,gpus,cpus,memory_mib,run_seconds,peak_memory_mib\n"
    rows = [f"{1_700_000_000 + 99 * number},{workload},1,1,2048,5,20\n" for number in range(30)]
    (tmp_path / "past.csv").write_text(header + "".join(rows))
    site.says("history", "import", tmp_path / "past.csv", user=site.root)
    return workload


def test_a_task_that_was_trimmed_too_far_runs_again_as_it_asked(site, greedy_workload, tmp_path):
    needs.cgroups()
    site.add_host()
    asked = ["--workload", greedy_workload, "--mem", "2G", "--time", "2m"]
    command = ["--", "python", "-c", "print(len(b'x' * 2**29))"]
    quote = site.says("run", "--dry-run", *asked, *command, cwd=tmp_path)
    assert "You asked for 2 GiB of memory; 256 MiB should be as fast. Accept that with --right-size." in quote
    task = site.json("run", "--right-size", *asked, *command, cwd=tmp_path)
    assert task["state"] == "completed"
    assert task["attempt"] == 2
    assert task["memory_mib"] == 2048


def test_one_click_accepts_a_smaller_size(site, greedy_workload, borrowers_page):
    site.add_host()
    page = borrowers_page
    page.goto("/book/")
    page.get_by_text("More options").click()
    fill(page, {"Command": "true", "Workload": greedy_workload, "Memory": "2G"})
    offer = page.get_by_role("button", name="Right-size it")
    expect(offer).to_be_visible()
    assert_accessible(page)
    offer.click()
    expect(page.locator("#command-line")).to_contain_text("--right-size")
    press(page, "Book")
    expect(page.locator("#state")).to_have_text("completed")
    expect(page.locator("#status")).to_contain_text("It asked for 1 CPU and 2 GiB")
