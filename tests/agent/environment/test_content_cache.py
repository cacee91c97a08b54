"""The contents that a host keeps for a user."""

import time

import pytest
import time_machine

from gputide.agent.environment.caches import Caches
from gputide.agent.environment.content_cache import KEEP_UNUSED_SECONDS, ContentCaches
from gputide.agent.state.state_files import AttemptFolder
from tests.support.manifests import sha256


@pytest.fixture
def caches(tmp_path):
    return ContentCaches(Caches(tmp_path, budget_mib=2))


@pytest.fixture
def attempt(tmp_path):
    folder = AttemptFolder(tmp_path / "attempts/token")
    folder.path.mkdir(parents=True)
    return folder


def test_a_broken_transfer_goes_on_from_what_has_arrived(caches, attempt, tmp_path):
    def breaks_off():
        yield b"first "
        raise ConnectionError

    cache = caches.use(attempt, "1-0")
    wanted = sha256(b"first second")
    with pytest.raises(ConnectionError):
        cache.add_rest(wanted, breaks_off())
    assert cache.begun_bytes(wanted) == len(b"first ")

    cache.add_rest(wanted, [b"second"])
    assert cache.copy(wanted, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"first second"


def test_users_share_no_contents(caches, attempt):
    caches.use(attempt, "1-0").add(sha256(b"x"), [b"x"])
    assert not caches.use(attempt, "2-0").has(sha256(b"x"))


def test_a_cache_keeps_to_half_of_the_budget_and_to_a_week(caches, attempt):
    cache = caches.use(attempt, "1-0")
    contents = [bytes([number]) * 400_000 for number in range(3)]
    for content in contents:
        cache.add(sha256(content), [content])
    caches.forget_unused(["1-0"])
    assert sum(cache.has(sha256(content)) for content in contents) == 2

    with time_machine.travel(time.time() + KEEP_UNUSED_SECONDS + 1):
        caches.forget_unused(["1-0"])
    assert not any(cache.has(sha256(content)) for content in contents)


def test_files_that_are_too_large_for_the_cache_pass_it_by(caches, attempt, tmp_path):
    with caches.for_files(attempt, "1-0", 2**21, scratch=tmp_path / "scratch") as cache:
        cache.add(sha256(b"x"), [b"x"])
    assert caches.report() == []
    assert not (tmp_path / "scratch").exists()
