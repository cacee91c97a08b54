"""The Python client, against a real server."""

import re
import sys
import zipfile

import pytest

from gputide.client import Client, Rejected
from tests.support.deployment import run_command


def test_the_example_of_the_python_client_works_as_it_is_written(site, project, request):
    site.add_host()
    page = (request.config.rootpath / "docs/borrowers/python.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    (project / "train.py").write_text("print('training'); open('model.json', 'w').write('{}')")
    result = run_command([sys.executable, "-c", example], env=site.cli_environment(), cwd=project)
    assert "training\ncompleted\n" in result.stdout, result.stderr
    assert (project / "results/model.json").exists()


def test_many_small_files_come_back_as_files_or_as_a_zip(site, project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project.parent))
    host = site.add_host()
    client = Client(site.url, site.borrower.token)
    script = "mkdir é; for n in $(seq 60); do echo $n > é/$n; done"
    task = client.submit(["sh", "-c", script], folder=project, host=host.id)
    assert client.wait(task)["state"] == "completed"

    (project / "é").mkdir()
    (project / "é/7").write_text("mine")
    saved_paths = {file.path: file.saved_as for file in client.download(task, project)}
    assert len(saved_paths) == 60
    assert saved_paths["é/7"].read_text() == "7\n"
    assert saved_paths["é/60"].read_text() == "60\n"
    assert (project / "é/7").read_text() == "mine"

    site.says("download", task["id"], "--zip", cwd=project)
    with zipfile.ZipFile(project / f"{task['id']}.zip") as archive:
        assert len(archive.namelist()) == 60


def test_the_client_raises_what_the_docs_say(site):
    client = Client(site.url, site.borrower.token)
    waiting = client.submit(["true"], host=site.add_host(lend=False).id)
    with pytest.raises(TimeoutError):
        client.wait(waiting, timeout=0.1)

    with pytest.raises(Rejected) as refusal:
        client.submit(["true"], cpus=0)
    assert refusal.value.code == "invalid"
    assert list(refusal.value.errors) == ["cpus"]

    (cancelled,) = client.cancel(waiting)
    assert cancelled["state"] == "cancelled"
