"""`gputide history`, as far as it needs no server."""

import csv

SACCT_OUTPUT = "JobID|JobName|Submit|Elapsed|State\n1|a|2027-03-01T12:00:00|00:01:00|TIMEOUT\n"


def test_convert_prints_history_csv(run_gputide, tmp_path):
    (tmp_path / "sacct.csv").write_text(SACCT_OUTPUT)
    result = run_gputide("history", "convert", "--tz", "Asia/Tokyo", "sacct.csv")
    assert result.returncode == 0, result.stderr
    [row] = csv.DictReader(result.stdout.splitlines())
    assert row["submitted_at"] == "2027-03-01T03:00:00Z"
    assert row["run_seconds"] == "60"
    assert row["outcome"] == "timeout"
