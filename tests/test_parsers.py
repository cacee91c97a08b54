"""Every parser of ours, on what is left of a good input after a few slips: an answer, or an error that says why."""

import io
import os
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputide.agent.running import progress
from gputide.core import archives, requirements
from gputide.core.array_indices import parse_array
from gputide.core.errors import InputError
from gputide.core.gpus import parse_gpus
from gputide.core.history import loading
from gputide.core.images import registry_of
from gputide.core.instants import parse_instant, parse_zone
from gputide.core.paths import clean_path
from gputide.core.signals import parse_signal
from gputide.core.spans import Span
from gputide.core.tables.reading import Source
from gputide.core.units import parse_duration, parse_size, spell_duration, spell_size
from gputide.core.weekly import parse_weekly, spell_weekly, weekly_spans
from gputide.slurm import script, translation
from gputide.templates import definitions
from tests.support.archives import tar, zipped

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
ODD = [
    "",
    "0",
    "-1",
    "9" * 20,
    "9" * 5000,
    "1e999",
    "nan",
    "inf",
    "²",
    "٣",
    "\0",
    "\n",
    "\r",
    "\u2028",
    "İ",
    "../",
    "24",
    "60",
]
ODD += list(" \t,;:|-+=.%@/\\'\"#$[]{}()*")
SBATCH = """#!/bin/bash
#SBATCH --job-name=a -t 1-02:03 --mem=4G -c 2
#SBATCH --gres=gpu:a100:2 --array=0-9:2%3 --signal=B:USR1@90
#SBATCH --begin=now+1hour --deadline=2027-03-09T10:00 -o log-%j.txt --export=A=1 -d afterok:12
srun python train.py
"""
SACCT = """JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|State|MaxRSS|AllocTRES
41|train|ann|2027-03-01T12:00:00|2027-03-01T12:00:10|2027-03-01T12:01:40|00:01:30|1-02:03:00|COMPLETED|12K|cpu=2,gres/gpu:a100=2,mem=2.5G
"""
TEMPLATE = """title = "A"
command = ["run", "{n}"]
work_units = "n / 2"
defaults = { cpus = 2 }
params = { n = { type = "integer", default = 2, min = 1 }, c = { type = "choice", choices = ["x"] } }
"""


def history(text):
    return loading.read(Source.of("runs", text.encode())).runs


def listed(name):
    def find(text):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_text(text)
            Path(folder, "more.txt").write_text("b")
            return (found := requirements.find(Path(folder))) and (found.lines, found.beyond_an_index)

    return find


PARSERS = {
    "duration": (parse_duration, "1-02:03:04", "1d2h30m"),
    "size": (parse_size, "1.5GiB"),
    "instant": (
        lambda text: parse_instant(text, NOW),
        "tomorrow 7:30pm",
        "2027-03-14T19:00+01:00",
        "now+2h",
        "fri 19:00",
    ),
    "zone": (parse_zone, "Europe/Berlin"),
    "hours": (lambda text: parse_weekly(text, NOW.date()), "Mon-Fri 19:00-08:00; Sat,Sun"),
    "gpus": (parse_gpus, "A100:2"),
    "array": (parse_array, "0-15:4,20%2"),
    "signal": (parse_signal, "USR1@120"),
    "image": (registry_of, "ghcr.io:443/lab/train:1.0"),
    "path": (clean_path, "a/./b.txt"),
    "sbatch": (lambda text: translation.translate(script.read("job", text.encode()), [], [], NOW), SBATCH),
    "history": (history, "submitted_at,user,gpus,param.rate,run_seconds\n2027-03-01T12:00:00Z,ann,2,0.5,90.5\n"),
    "sacct": (history, SACCT),
    "swf": (history, "; UnixStartTime: 1000\n1 0 5 90 2 -1 100 2 3600 200 1 3 1 7 1 -1 -1 -1\n"),
    "requirements": (listed("requirements.txt"), "a[x]>=1 ; os_name=='posix' \\\n --hash=sha256:ab # c\n-r more.txt\n"),
    "pyproject": (listed("pyproject.toml"), '[project]\ndependencies = ["a>=1"]\n'),
    "template": (lambda text: definitions.parse(text, has_script=False), TEMPLATE),
    "progress": (lambda text: list(progress.bars(text)), "Epoch 2/9:  50%|##   | 1.5k/3k [00:10<1:00:10, 5.0it/s]"),
}


@st.composite
def slipped(draw, good, odd=ODD):
    text = draw(st.sampled_from(good))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(odd)) + text[at + draw(st.integers(0, 4)) :]
    return text


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=int(os.environ.get("EXAMPLES", 200)))
@given(data=st.data())
def test_text_gives_an_answer_or_a_short_clear_error(name, data):
    parse, *good = PARSERS[name]
    assert all(map(parse, good))
    try:
        parse(data.draw(slipped(good)))
    except InputError as error:
        assert 0 < len(str(error)) < 1000  # noqa: PT017


@settings(max_examples=int(os.environ.get("EXAMPLES", 200)))
@given(
    slipped(
        [tar({"a/b": b"1"}, links={"c": "a"})[:2048], tar({"a": b"1"}, mode="w:gz"), zipped({"a/b": b"1"})],
        [b"", b"\0", b"\xff", b"../", b"/", b"7"],
    )
)
def test_a_damaged_archive_is_refused_or_stays_in_its_folder(content):
    with tempfile.TemporaryDirectory() as outer:
        (folder := Path(outer, "task")).mkdir()
        with suppress(InputError):
            archives.measure(io.BytesIO(content))
            archives.unpack(io.BytesIO(content), folder)
        assert list(Path(outer).iterdir()) == [folder]


@given(st.integers(1, 30 * 86400))
def test_a_duration_and_a_size_read_back_as_they_were_spelled(number):
    assert (parse_duration(spell_duration(number)), parse_size(spell_size(number))) == (number, number)


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from(["Mon", "Tue", "Fri", "Sun"]), min_size=1), st.times(), st.times()),
        min_size=1,
        max_size=3,
    )
)
def test_weekly_hours_mean_the_same_once_spelled_anew(parts):
    text = "; ".join(f"{','.join(sorted(days))} {start:%H:%M}-{end:%H:%M}" for days, start, end in parts)
    month = Span(NOW.timestamp(), NOW.timestamp() + 35 * 86400)
    with suppress(InputError):  # it begins and ends on the same minute
        again = spell_weekly(parse_weekly(text, date(2027, 3, 1)))
        assert weekly_spans(again, "Europe/Berlin", month) == weekly_spans(text, "Europe/Berlin", month)
