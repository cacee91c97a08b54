import pytest

from gputide.core.errors import InputError
from gputide.core.history import Job, Run
from gputide.core.history_csv import history_lines, read_history

RUN = Run(Job(user="Zoë", gpus=2, params={"Rate": 0.5}), 90.5, submitted_at=1803902400)
PLAIN = "submitted_at,user,gpus,param.Rate,run_seconds\n2027-03-01T12:00:00Z,Zoë,2,0.5,90.5\n"
SAVED = {
    "plain": PLAIN.encode(),
    "with a mark and Windows line ends": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "as Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "by a German spreadsheet": "My runs;;\n\nSubmitted At;USER;GPUs;param.Rate;Run Seconds\n;;;;\n"
    "2027-03-01 13:00+01:00;Zoë;2,0;0,5;90,5\n".encode("cp1252"),
}


def read(tmp_path, content):
    (tmp_path / "runs.csv").write_bytes(content)
    return read_history(tmp_path / "runs.csv")


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [RUN]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("90.5", "", "line 2: run_seconds ''"),
        ("90.5", "-1", "line 2: run_seconds '-1'"),
        ("90.5", "inf", "line 2: run_seconds 'inf'"),
        ("90.5", "90,5", "line 2: there are more cells"),
        (",2,", ",2.5,", "not a whole number"),
        ("2027-03-01T12:00:00Z", "01/03/2027", "ISO 8601"),
        ("gpus", "user", "'user' comes twice"),
        ("Zoë", "\0", "not a text file"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_line(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, PLAIN.replace(old, new).encode())


def test_a_point_that_could_mean_thousands_is_not_guessed_at(tmp_path):
    with pytest.raises(InputError, match="thousands or a decimal"):
        read(tmp_path, b"user;run_seconds\nann;3.600\n")


def test_what_is_written_reads_back_the_same_and_is_no_formula(tmp_path):
    runs = [RUN, Run(Job(user="=1+1", workload='a,"b"\nc', variant="'x", params={"Rate": -1.0}), 1, "timeout")]
    text = "".join(history_lines(runs, ["Rate"]))
    assert (read(tmp_path, text.encode()), ",=1+1" in text) == (runs, False)
