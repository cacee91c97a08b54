"""Storing and reading a task's log."""

from reservations.models import LogChunk

MIB = 2**20


def test_a_log_is_bytes_and_overlapping_parts_are_stored_once(lab, bo):
    task = bo.book()
    token = lab.start(task)
    printed = b"\x00\xff" + "é<script>".encode()
    for start, end in ((0, 3), (0, 3), (2, len(printed))):
        lab.put(f"attempts/{token}/log?offset={start}", printed[start:end])
    assert task.log().content == printed
    assert task.log(3).content == printed[3:]
    assert task.log()["Next-Offset"] == str(len(printed))
    assert task.log()["X-Content-Type-Options"] == "nosniff"


def test_a_long_log_keeps_its_beginning_and_end_and_its_offsets(lab, bo):
    task = bo.book()
    token = lab.start(task)
    for number in range(14):
        lab.put(f"attempts/{token}/log?offset={number * MIB}", bytes([ord("A") + number]) * MIB)
    assert sum(len(chunk.data) for chunk in LogChunk.objects.all()) == 9 * MIB

    whole = task.log()
    assert whole.content[MIB - 1 : MIB + 56] == b"A\n[gputide: 5,242,880 bytes of a long log are not kept]\nG"
    assert whole["Next-Offset"] == str(14 * MIB)
    assert task.log(13 * MIB).content == b"N" * MIB
    assert task.log(2 * MIB).content.startswith(b"\n[gputide: 4,194,304 bytes")
