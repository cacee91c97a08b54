import pytest

from gputide.core.errors import InputError
from gputide.core.history import loading
from gputide.core.history.csv_format import history_lines, read_jobs
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Source

RUN = Run(Job(user="Zoë", gpus=2, params={"rate": 0.5}), run_seconds=90.5, submitted_at=1803902400)
PLAIN = "submitted_at,user,gpus,param.Rate,run_seconds\n2027-03-01T12:00:00Z,Zoë,2,0.5,90.5\n"
WAYS_OF_SAVING = {
    "plain": PLAIN.encode(),
    "with a mark and Windows line ends": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "as Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "by a German spreadsheet": "My runs;;\n\nSubmitted At;USER;GPUs;param.Rate;Run Seconds\n;;;;\n"
    "2027-03-01 13:00+01:00;Zoë;2,0;0,5;90,5\n".encode("cp1252"),
}


def read_runs(content):
    return loading.read(Source.of("runs.csv", content)).runs


@pytest.mark.parametrize("content", WAYS_OF_SAVING.values(), ids=WAYS_OF_SAVING)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read_runs(content) == [RUN]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("90.5", "", "line 2: run_seconds ''"),
        ("90.5", "-1", "line 2: run_seconds '-1'"),
        ("90.5", "inf", "line 2: run_seconds 'inf'"),
        ("90.5", "90,5", "line 2: there are more cells"),
        (",2,", ",2.5,", "not a whole number"),
        ("2027-03-01T12:00:00Z", "01/03/2027", "day/month or month/day"),
        ("2027-03-01T12:00:00Z", "1 March 12:00", "not a date and time"),
        ("2027-03-01T12:00:00Z", "46447.5", "not a date and time"),
        ("2027-03-01T12:00:00Z", "2027-03-01 12:00 CST", "short name"),
        (",Zoë", "", "line 2: there are fewer cells"),
        ("gpus", "user", "'user' comes twice"),
        ("Zoë", "\0", "not a text file"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_line(old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_runs(PLAIN.replace(old, new).encode())


def test_a_point_that_could_mean_thousands_is_not_guessed_at():
    with pytest.raises(InputError, match="thousands or a decimal"):
        read_runs(b"user;run_seconds\nann;3.600\n")


@pytest.mark.parametrize("text", ["param.lr;run_seconds\n1,5E-05;0:20:00", 'param.lr,run_seconds\n"0,000015",1200'])
def test_numbers_are_read_as_spreadsheets_write_them(text):
    (run,) = read_runs(text.encode())
    assert run.job.params == {"lr": 1.5e-5}
    assert run.run_seconds == 1200


def test_what_is_written_reads_back_the_same_and_is_no_formula():
    awkward_job = Job(user="=1+1", workload='a,"b"\nc', variant="'x", params={"rate": -1.0})
    runs = [RUN, Run(awkward_job, run_seconds=1, outcome="timeout")]
    text = "".join(history_lines(runs))
    assert read_runs(text.encode()) == runs
    assert ",=1+1" not in text


@pytest.mark.parametrize(
    ("spelling", "other_date"),
    [
        ("01.03.2027 12:00", ""),
        ("1/3/2027 12:00", "25/3/2027"),
        ("3/1/27 12:00 PM", "3/25/27"),
        ("2027/03/01 12:00:00", "25/3/2027"),
        ("1 Mar 2027 13:00 GMT+1", ""),
        ('"Mon, 01 Mar 2027 12:00:00 +0000"', ""),
        ("2027-03-01 12:00:00 UTC", ""),
        ("1803902400", ""),
    ],
)
def test_a_date_is_read_in_any_spelling_that_the_file_leaves_no_doubt_about(spelling, other_date):
    runs = read_runs(f"submitted_at,run_seconds\n{spelling},1\n{other_date},2\n".encode())
    assert runs[0].submitted_at == RUN.submitted_at


@pytest.mark.parametrize("bad", ['"ann,1', "ann,x", "ann,1,2", "1"])
def test_a_bad_row_is_skipped_by_its_line_and_takes_no_other_with_it(bad):
    history = loading.read(Source("runs.csv", f'user,run_seconds\n\nal,1\n{bad}\n"b, o",2\ncy,3\n'))
    assert [run.job.user for run in history.runs] == ["al", "b, o", "cy"]
    assert [problem.split(":")[0] for problem in history.problems] == ["runs.csv, line 4"]


@pytest.mark.parametrize("last_row", ["Total,,30", "TOTAL:,,30", ",Grand total,30", "Sum,,30"])
def test_a_total_is_no_run_and_is_named(last_row):
    history = loading.read(Source("runs.csv", f"user,workload,run_seconds\nann,fit,10\nann,fit,20\n{last_row}\n"))
    assert [run.run_seconds for run in history.runs] == [10, 20]
    assert history.problems == ["runs.csv, line 4: it is a total of the rows above, and no row of its own."]


def test_a_workload_may_be_called_sum_or_total():
    assert len(read_runs(b"workload,run_seconds\nfit,10\nsum,20\n")) == 2
    assert len(read_runs(b"user,workload,run_seconds\nann,fit,10\nann,total,10\n")) == 2


def test_a_no_break_space_is_a_space_and_a_row_of_dashes_is_no_task():
    text = "workload,gpu_model,gpus\n,,-\n---,---,---\nfit,RTX\N{NO-BREAK SPACE}4090,1\n"
    assert read_jobs(Source("tasks.csv", text)) == [Job(workload="fit", gpu_model="RTX 4090", gpus=1)]


def test_a_total_may_have_a_remark():
    assert len(read_runs(b"user,workload,run_seconds,remarks\nann,fit,10,\nTotal,,10,so far\n")) == 1
