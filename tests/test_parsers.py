"""Every parser is given good input with a few typos, and must return an answer or an error that says why."""

import io
import os
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputide.agent.running import progress_lines
from gputide.core import archives, host_patterns
from gputide.core.array_indices import parse_array
from gputide.core.errors import InputError
from gputide.core.gpus import parse_gpus
from gputide.core.history import loading
from gputide.core.images import registry_of
from gputide.core.instants import parse_instant, parse_zone
from gputide.core.paths import clean_path
from gputide.core.projects import detection
from gputide.core.projects.folder import ProjectFolder
from gputide.core.signals import parse_signal
from gputide.core.spans import Span
from gputide.core.tables.reading import Source
from gputide.core.units import DAY, parse_duration, parse_size, spell_duration, spell_size
from gputide.core.weekly import parse_weekly, spell_weekly, weekly_spans
from gputide.slurm import script, translation
from gputide.templates import definitions
from tests.support.archives import tar, zipped

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
EXAMPLES = int(os.environ.get("EXAMPLES", 200))
ODD_BYTES = [b"", b"\0", b"\xff", b"../", b"/", b"7"]
ODD_TEXTS = [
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
ODD_TEXTS += list(" \t,;:|-+=.%@/\\'\"#$[]{}()*")
SBATCH = """#!/bin/bash
#SBATCH --job-name=a -t 1-02:03 --mem=4G -c 2
#SBATCH --gres=gpu:a100:2 --array=0-9:2%3 --signal=B:USR1@90
#SBATCH --begin=now+1hour --deadline=2027-03-09T10:00 -o log-%j.txt --export=A=1 -d afterok:12
srun python train.py
"""
SACCT = """JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|State|MaxRSS|AllocTRES
41|train|ann|2027-03-01T12:00:00|2027-03-01T12:00:10|2027-03-01T12:01:40|00:01:30|1-02:03:00|COMPLETED|12K|cpu=2,gres/gpu:a100=2,mem=2.5G
"""
HISTORY_CSV = "submitted_at,user,gpus,param.rate,run_seconds\n2027-03-01T12:00:00Z,ann,2,0.5,90.5\n"
SWF = "; UnixStartTime: 1000\n1 0 5 90 2 -1 100 2 3600 200 1 3 1 7 1 -1 -1 -1\n"
REQUIREMENTS = "a[x]>=1 ; os_name=='posix' \\\n --hash=sha256:ab # c\n-r more.txt\n"
PYPROJECT = '[project]\ndependencies = ["a>=1"]\n'
POETRY_TABLES = '[tool.poetry.dependencies]\npython = "^3.9"\na = {git = "git@a.org:a.git"}\n'
UV_LOCK = """package = [{name = "m", source = {virtual = "."}, dependencies = [{name = "a"}]},
{name = "a", version = "1", source = {registry = "https://a.org"}}]"""
CONDA_ENVIRONMENT = "channels: [a]\ndependencies:\n- b::c=1=d\n- pip: [e]\nvariables: {F: g}\n"
PROGRESS_BAR = "Epoch 2/9:  50%|##   | 1.5k/3k [00:10<1:00:10, 5.0it/s]"
TEMPLATE = """title = "A"
command = ["run", "{n}"]
work_units = "n / 2"
defaults = { cpus = 2 }
params = { n = { type = "integer", default = 2, min = 1 }, c = { type = "choice", choices = ["x"] } }
"""


def read_history(text):
    return loading.read(Source.of("runs", text.encode())).runs


def read_requirements(file_name, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "more.txt").write_text("b")
        Path(folder, "pyproject.toml").write_text(PYPROJECT)
        Path(folder, file_name).write_text(text)
        project = detection.read(ProjectFolder(Path(folder)), [], install_from=file_name)
    return project.requirements, project.needs


def read_batch_script(text):
    batch_script = script.read("job", text.encode())
    return translation.translate(batch_script, [], [], NOW)


# Each parser comes with some good inputs.
PARSERS = {
    "duration": (parse_duration, ["1-02:03:04", "1d2h30m"]),
    "size": (parse_size, ["1.5GiB"]),
    "instant": (partial(parse_instant, now=NOW), ["tomorrow 7:30pm", "2027-03-14T19:00+01:00", "now+2h", "fri 19:00"]),
    "zone": (parse_zone, ["Europe/Berlin"]),
    "hours": (partial(parse_weekly, today=NOW.date()), ["Mon-Fri 19:00-08:00; Sat,Sun"]),
    "gpus": (parse_gpus, ["A100:2"]),
    "array": (parse_array, ["0-15:4,20%2"]),
    "signal": (parse_signal, ["USR1@120"]),
    "image": (registry_of, ["ghcr.io:443/lab/train:1.0"]),
    "path": (clean_path, ["a/./b.txt"]),
    "sbatch": (read_batch_script, [SBATCH]),
    "history": (read_history, [HISTORY_CSV]),
    "sacct": (read_history, [SACCT]),
    "swf": (read_history, [SWF]),
    "requirements": (partial(read_requirements, "requirements.txt"), [REQUIREMENTS]),
    "pyproject": (partial(read_requirements, "pyproject.toml"), [PYPROJECT]),
    "poetry": (partial(read_requirements, "pyproject.toml"), [POETRY_TABLES]),
    "uv lock": (partial(read_requirements, "uv.lock"), [UV_LOCK]),
    "conda": (partial(read_requirements, "environment.yml"), [CONDA_ENVIRONMENT]),
    "hosts": (host_patterns.parse_list, ["*.a.org, 10.0.0.5:80"]),
    "template": (partial(definitions.parse, has_script=False), [TEMPLATE]),
    "progress": (lambda text: list(progress_lines.read_lines(text)), [PROGRESS_BAR, "Epoch [2/9], Step [120/5,000]"]),
}
ARCHIVES = [
    tar({"a/b": b"1"}, links={"c": "a"})[:2048],
    tar({"a": b"1"}, mode="w:gz"),
    zipped({"a/b": b"1"}),
]


@st.composite
def with_typos(draw, good_inputs, replacements):
    """Take a good input, and replace up to three short pieces of it."""
    text = draw(st.sampled_from(good_inputs))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        replacement = draw(st.sampled_from(replacements))
        end = start + draw(st.integers(0, 4))
        text = text[:start] + replacement + text[end:]
    return text


@pytest.mark.parametrize("name", PARSERS)
def test_good_text_gives_an_answer(name):
    parse, good_inputs = PARSERS[name]
    for text in good_inputs:
        assert parse(text)


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_text_with_typos_gives_an_answer_or_a_short_clear_error(name, data):
    parse, good_inputs = PARSERS[name]
    text = data.draw(with_typos(good_inputs, ODD_TEXTS))
    try:
        parse(text)
    except InputError as error:
        assert 0 < len(str(error)) < 1000  # noqa: PT017


@settings(max_examples=EXAMPLES)
@given(with_typos(ARCHIVES, ODD_BYTES))
def test_a_damaged_archive_is_refused_or_stays_in_its_folder(content):
    with tempfile.TemporaryDirectory() as outer:
        folder = Path(outer, "task")
        folder.mkdir()
        with suppress(InputError):
            archives.measure(io.BytesIO(content))
            archives.unpack(io.BytesIO(content), folder)
        assert list(Path(outer).iterdir()) == [folder]


@given(st.integers(1, 30 * DAY))
def test_a_duration_and_a_size_read_back_as_they_were_spelled(number):
    assert parse_duration(spell_duration(number)) == number
    assert parse_size(spell_size(number)) == number


day_sets = st.sets(st.sampled_from(["Mon", "Tue", "Fri", "Sun"]), min_size=1)
weekly_windows = st.tuples(day_sets, st.times(), st.times())


@given(st.lists(weekly_windows, min_size=1, max_size=3))
def test_weekly_hours_mean_the_same_once_spelled_anew(windows):
    text = "; ".join(f"{','.join(sorted(days))} {start:%H:%M}-{end:%H:%M}" for days, start, end in windows)
    five_weeks = Span(NOW.timestamp(), NOW.timestamp() + 35 * DAY)
    respelled = spell_weekly(parse_weekly(text, NOW.date()))
    assert weekly_spans(respelled, "Europe/Berlin", five_weeks) == weekly_spans(text, "Europe/Berlin", five_weeks)
