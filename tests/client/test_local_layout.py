"""A task's links and folders, as they arrive on the user's machine."""

import pytest

from gputide.client import _local_layout
from gputide.core.errors import InputError
from gputide.core.layout import Layout


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


def test_a_link_replaces_only_an_earlier_link_that_stays_inside(folder):
    (folder / "file").write_text("mine")
    (folder / "data").symlink_to(folder.parent)
    (folder / "latest").symlink_to("step1")
    problems = _local_layout.apply(Layout(links=dict.fromkeys(["file", "data", "latest"], "step2")), folder)
    assert problems.keys() == {"file", "data"}
    assert (folder / "file").read_text() == "mine"
    assert (folder / "data").readlink() == folder.parent
    assert (folder / "latest").readlink().name == "step2"


def test_links_that_together_lead_out_are_not_kept(folder):
    problems = _local_layout.apply(Layout(links={"out": "here/..", "here": "."}), folder)
    assert problems.keys() == {"out"}
    assert not (folder / "out").is_symlink()


def test_a_link_is_no_way_into_the_repository(folder):
    _local_layout.apply(Layout(links={"git": ".git"}, folders={".git/hooks": 0}), folder)
    assert not (folder / ".git/hooks").exists()
    with pytest.raises(InputError, match="may not write into"):
        _local_layout.writable_path(folder, "git/config")
