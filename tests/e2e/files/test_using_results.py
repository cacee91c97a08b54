"""Data sets at a path in the folder, results that become data sets, and sharing, through the command line."""

import pytest

from tests.support import needs

RUN = ("run", "--time", "5m", "--yes")
PREPARES = "mkdir -p out/features && echo ready > out/features/a && echo other > out/notes"


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["sandbox", "unconfined"])
def test_results_become_a_data_set_that_is_where_the_script_expects_it(site, project, flags):
    if not flags:
        needs.sandbox()
    host = site.add_host(*flags)
    task = site.borrower.run(host, "", command=["sh", "-c", PREPARES])
    site.says("data", "put", "features", "--from-task", task["id"], "out/features")
    site.says("rm", "--yes", task["id"])

    (project / "data/train").mkdir(parents=True)
    (project / "data/train/a").write_text("a local sample")
    said = site.says(*RUN, "--data", "features:data/train", "sh", "-c", "ls data/train; cat data/train/a", cwd=project)
    assert "Not sent, because a data set takes its place: data/train." in said
    assert said.endswith("a\nready\n")
    assert "No files came back" in said
    assert not (project / "data/train").is_symlink()
    site.says("data", "rm", "--yes", "features")


def test_a_data_set_never_hides_a_tasks_own_files(site):
    bo = site.borrower
    host = site.add_host()
    prepared = bo.run(host, "", command=["sh", "-c", PREPARES])
    bo.ok("POST", "datasets/", {"name": "mine", "task": prepared["id"]})
    task = bo.run(host, "pass", datasets=["mine:out"], after=[{"task": prepared["id"]}])
    assert task["state"] == "failed"
    assert "a data set cannot be at 'out'" in task["message"]
    site.says("data", "rm", "--yes", "mine")


def test_a_colleague_reads_the_log_and_the_results_until_that_is_withdrawn(site, project):
    script = "import os; print(os.environ['KEY']); open('result', 'w').write('42')"
    task_id = site.borrower.run(site.add_host(), script, secrets={"KEY": "a secret value"})["id"]
    colleague = site.owner
    assert "Shared with olga." in site.says("share", task_id, "Olga")
    assert "olga" in site.says("share", task_id)

    assert task_id in site.says("share", user=colleague)
    assert site.says("logs", "-f", task_id, user=colleague).endswith("[secret]\n")
    site.says("download", task_id, user=colleague, cwd=project)
    assert (project / "result").read_text() == "42"
    assert "That task is bo's" in site.cli("rerun", task_id, user=colleague).stderr

    assert "It is shared with olga." in site.cli("unshare", task_id, "ada").stderr
    assert "No longer shared with olga." in site.says("unshare", task_id)
    assert "You have no task" in site.cli("logs", task_id, user=colleague).stderr
