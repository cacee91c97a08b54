"""Cutting a manifest into pages."""

import io

from hypothesis import given
from hypothesis import strategies as st

from gputide.core import manifests
from gputide.core.manifests import Entry

FOLDER = [Entry(f"samples/{number}", "folder") for number in range(6000)]
PAGES = set(manifests.split_into_pages(FOLDER))


def test_the_pages_have_every_entry_once_and_in_order():
    pages = manifests.split_into_pages(reversed(FOLDER))
    assert manifests.read(io.BytesIO(b"".join(pages))) == sorted(FOLDER, key=lambda entry: entry.path)


@given(st.integers(0, len(FOLDER) - 1))
def test_a_deleted_entry_changes_at_most_two_pages(position):
    new_pages = set(manifests.split_into_pages(FOLDER[:position] + FOLDER[position + 1 :]))
    assert len(new_pages - PAGES) <= 2
