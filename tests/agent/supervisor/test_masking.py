"""Masking secrets in a stream of output."""

from hypothesis import given
from hypothesis import strategies as st

from gputide.agent.supervisor.masking import Masker


def masked(secrets, *reads):
    masker = Masker(secrets)
    return b"".join(map(masker.feed, reads)) + masker.finish()


@given(
    st.lists(st.text("ab", min_size=1, max_size=5), max_size=3), st.lists(st.text("ab-", max_size=6).map(str.encode))
)
def test_how_output_is_cut_into_reads_changes_nothing(secrets, reads):
    log = masked(secrets, *reads)
    assert log == masked(secrets, b"".join(reads))
    assert not any(secret.encode() in log for secret in secrets)


def test_only_what_could_begin_a_secret_is_held_back():
    masker = Masker(["hunter2"])
    written = [masker.feed(data) for data in (b"50%", b" hun", b"ger hunter", b"2!")]
    assert written == [
        b"50%",
        b" ",
        b"hunger ",
        b"[secret]!",
    ]


def test_each_line_of_a_long_secret_is_masked():
    assert masked(["{\nfirst line\nsecond line\n}"], b"{ first line\r\n  second line") == b"{ [secret]\r\n  [secret]"
