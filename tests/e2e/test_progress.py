"""A task's progress, from its progress file or from a bar in its log."""

import pytest

from tests.support.deployment import unix

WRITES_THE_FILE = """
import os, time
for step in range(1000):
    open(os.environ["GPUTIDE_PROGRESS_FILE"], "w").write(f"{step}/1000")
    time.sleep(0.3)
"""
SHOWS_A_BAR = """
import sys, time
for step in range(1, 1000):
    print(f"\\r{step // 10}%|##  | {step}/1000 [00:{step // 3:02}<05:00,  3.33it/s]", end="", file=sys.stderr)
    time.sleep(0.3)
"""
LISTS_LIGHTNINGS_CALLBACKS = """
from importlib import metadata, util
for library in ("lightning.pytorch", "pytorch_lightning"):
    (entry_point,) = metadata.entry_points(group=f"{library}.callbacks_factory")
    source = open(util.find_spec(entry_point.module).origin).read()
    print(f"from {library} import Callback" in source and f"class {entry_point.attr}(" in source)
"""


def test_both_names_of_lightning_find_a_callback_of_their_own_kind(site):
    """benchmarks/trials.py runs it in the real Lightning, which needs PyTorch."""
    task = site.borrower.run(site.add_host(), LISTS_LIGHTNINGS_CALLBACKS)
    assert site.borrower.log(task["id"]).split() == [b"True", b"True"]


@pytest.mark.parametrize("script", [WRITES_THE_FILE, SHOWS_A_BAR], ids=["file", "bar"])
def test_a_task_that_is_too_slow_for_its_time_is_warned_while_it_runs(site, script):
    task_id = site.borrower.submit(site.add_host(), script)
    task = site.borrower.until(task_id, reason="running_late")
    assert task["progress"]["total"] == 1000
    assert unix(task["expected_end"]) > unix(task["reserved_until"])
    assert " of 1,000" in site.cli("show", task_id).stdout
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)
