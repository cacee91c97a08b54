"""Installing a task's dependencies, its set-up command, and the caches that a host keeps for each user."""

import pytest

from tests.support import needs
from tests.support.index import make_wheel
from tests.support.waiting import processes_with, until

CHECKS_ITS_VENV = "import six, sys; print(six.__file__.startswith(sys.prefix), sys.prefix != sys.base_prefix)"


@pytest.fixture
def project(project):
    (project / "requirements.txt").write_text("six>=1  # small\n")
    return project


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["as usual", "unconfined"])
def test_dependencies_install_themselves_once_for_each_user(site, run, index, project, flags):
    host = site.add_host("--package-index", index.url, *flags)
    first = run(host, "python", "-c", CHECKS_ITS_VENV)
    assert first.stdout.endswith("True True\n"), first.stdout + first.stderr
    assert "installed requirements.txt" in first.stdout
    assert "work offline" in first.stdout
    assert "No files came back" in first.stderr

    index.requests.clear()
    assert run(host, "python", "-c", CHECKS_ITS_VENV).stdout.endswith("True True\n")
    assert index.requests == []
    assert run(host, "python", "-c", CHECKS_ITS_VENV, user=site.owner).returncode == 0
    assert index.requests


def test_a_failed_installation_fails_the_task_at_once_with_its_log(site, run, index, project):
    (project / "requirements.txt").write_text("no-such-package\n")
    result = run(site.add_host("--package-index", index.url), "--begin", "now+2h", "--time", "1", "true")
    assert result.returncode == 1
    assert "no-such-package" in result.stdout
    assert "Installing requirements.txt failed" in result.stderr


def test_a_set_up_command_runs_first_and_cannot_change_the_cached_environment(site, run, index, project):
    needs.sandbox()
    host = site.add_host("--package-index", index.url)
    setup = 'echo preparing; echo weights > "$HOME/w"; rm "$VIRTUAL_ENV"/lib/*/site-packages/six.py'
    result = run(host, "--setup", setup, "sh", "-c", 'cat "$HOME/w"; python -c "import six"')
    assert [line for line in result.stdout.splitlines() if line in ("preparing", "weights")] == ["preparing", "weights"]
    assert "No module named 'six'" in result.stdout
    assert run(host, "sh", "-c", 'python -c "import six" && ! touch "$VIRTUAL_ENV/x"').returncode == 0
    assert "set-up command failed with code 7" in run(host, "--setup", "exit 7", "true").stderr


def test_a_borrowers_code_never_gets_the_network_that_installing_has(site, run, index, project):
    needs.sandbox()
    call_home = f"import urllib.request; urllib.request.urlopen('{index.url}/escaped')"
    (project / "sitecustomize.py").write_text(call_home)
    (project / "uv.toml").write_text(f"extra-index-url = ['{index.url}/escaped']")
    host = site.add_host("--package-index", index.url)
    options = ["--env", f"UV_EXTRA_INDEX_URL={index.url}/escaped", "--setup", "python -c pass"]
    assert run(host, *options, "python", "-c", "import six").returncode == 0

    upload_id = site.borrower.upload(b"six @ http://127.0.0.1:9/escaped.whl")
    inputs = [{"upload": upload_id, "path": "requirements.txt"}]
    body = {"command": ["true"], "host": host.id, "install": True, "inputs": inputs}
    refused = site.borrower.post("tasks/", json=body)
    assert "which no suitable host may reach" in refused.json()["detail"]
    assert not any("escaped" in path for path in index.requests)


def test_cancelling_ends_a_set_up_command(site):
    host = site.add_host()
    marker = "600.0123"  # No other process sleeps for just this long.
    task_id = site.borrower.submit(host, "pass", setup=f"sleep {marker}")
    until(lambda: processes_with(marker))
    site.borrower.cancel(task_id)
    host.until_idle()
    assert processes_with(marker) == []
    assert site.borrower.task(task_id)["attempt"] == 0


def test_models_stay_for_their_user_alone(site):
    host = site.add_host()
    script = "import os; p = os.environ['HF_HOME']; print(os.path.exists(p)); os.makedirs(p, exist_ok=True)"

    def finds_a_cache(user):
        task = user.run(host, script)
        return user.log(task["id"])

    assert finds_a_cache(site.borrower) == b"False\n"
    assert finds_a_cache(site.borrower) == b"True\n"
    assert finds_a_cache(site.owner) == b"False\n"


def test_a_task_that_fails_for_want_of_a_network_is_told(site):
    task_id = site.borrower.submit(site.add_host(), "import os; exit(f'offline: {os.environ[\"HF_HUB_OFFLINE\"]}')")
    site.borrower.final(task_id)
    assert site.borrower.log(task_id).startswith(b"offline: 1\n[gputide: the task had no network")


def test_only_hosts_that_install_get_tasks_with_dependencies(site, run, project):
    host = site.add_host("--no-packages")
    assert "No suitable host installs dependencies" in run(host, "true").stderr
    assert run(host, "--no-install", "true").returncode == 0


def test_a_check_finds_a_typo_now_on_a_host_that_is_not_lent_yet(site, run, index, project):
    host = site.add_host("--package-index", index.url, "--allow-checks", lend=False)
    result = run(host, "--check", "--begin", "now+2h", "python", "-c", "import six, sxi")
    assert result.returncode == 1
    assert "No module named 'sxi'" in result.stdout
    assert "with no GPU" in result.stderr


def test_the_project_is_importable_but_hides_nothing_and_its_errors_get_no_false_hint(site, run, index, project):
    (project / "src").mkdir()
    for name in ("logging", "six", "mine"):
        (project / f"src/{name}.py").write_text("OWN = True")
    (project / "run.py").write_text("import logging, six, mine; logging.getLogger, six.PY3; exit(mine.OWN + 2)")
    result = run(site.add_host("--package-index", index.url), "python", "run.py")
    assert result.returncode == 3
    assert "--network asks" not in result.stdout


@pytest.mark.parametrize("options", [[], ["--no-install"]], ids=["with requirements", "without"])
def test_a_set_up_command_can_install_and_never_sees_the_indexs_password(site, run, index, project, options):
    host = site.add_host("--package-index", index.url.replace("//", "//owner:hunter2@"))
    (project / "tool-1-py3-none-any.whl").write_bytes(make_wheel("tool", "1", b""))
    setup = "env; pip install --no-index tool-1-py3-none-any.whl"
    for _ in range(2):
        result = run(host, *options, "--setup", setup, "python", "-c", "import tool")
        assert result.returncode == 0, result.stdout
        assert "hunter2" not in result.stdout, result.stdout


def test_a_wheel_in_the_folder_is_installed_afresh_each_time(site, run, index, project):
    host = site.add_host("--package-index", index.url)
    (project / "requirements.txt").write_text("./tool-1-py3-none-any.whl\n")
    for word in ("old", "new"):
        (project / "tool-1-py3-none-any.whl").write_bytes(make_wheel("tool", "1", f"print({word!r})"))
        assert run(host, "python", "-c", "import tool").stdout.endswith(f"{word}\n")


def test_a_task_with_a_whole_network_still_installs_from_an_index_on_the_hosts_loopback(
    site, output_of, index, project
):
    host = site.add_host("--package-index", index.url, "--allow-network", wrapper=needs.tun())
    assert "installed requirements.txt" in output_of(host, "--network", "python", "-c", "import six")


HUB_TOOL = """
import os, pathlib, sys, urllib.request
def main():
    name = next(word for word in sys.argv[2:] if not word.startswith("-"))
    with urllib.request.urlopen(f"{os.environ['HF_ENDPOINT']}/{name}") as weights:
        pathlib.Path(os.environ["HF_HOME"]).mkdir(exist_ok=True)
        pathlib.Path(os.environ["HF_HOME"], "weights").write_bytes(weights.read())
"""
TEMPLATE_DEFINITION = """
title = "Count"
command = ["python", "{script}", "{word}"]
requirements = ["six"]
params = { word = { type = "text" }, model = { type = "model", default = "tiny" } }
"""
TEMPLATE_SCRIPT = """
import os, pathlib, six, sys
print(sys.argv[1], open(os.environ["HF_HOME"] + "/weights").read(), *sorted(map(str, pathlib.Path().rglob("*.txt"))))
open("count", "w").write("1")
"""


def test_a_templates_software_and_weights_reach_a_task_that_has_no_network(site, run, index, project, tmp_path):
    # The index also stands in for the hub, with a tool that has the name and arguments of the hub's own.
    index.add_package("huggingface_hub", "1.0", HUB_TOOL, script="hf")
    (index.folder / "tiny").write_text("0.5")
    (tmp_path / "data/é 1").mkdir(parents=True)
    (tmp_path / "data/é 1/a.txt").touch()
    site.add_template("count", TEMPLATE_DEFINITION, TEMPLATE_SCRIPT)
    host = site.add_host("--package-index", index.url, env={"HF_ENDPOINT": index.url})
    for _ in range(2):
        result = run(host, "--template", "count", "--param", "word=$(id); 007", "../data")
        assert result.stdout.endswith("$(id); 007 0.5 data/é 1/a.txt\n"), result.stdout + result.stderr
    assert index.requests.count("/tiny") == 1
    assert (project / "count").exists()
    missing = run(host, "--template", "count", "--param", "word=a", "--param", "model=none")
    assert missing.returncode == 1
    assert "Fetching the model none failed" in missing.stderr


def test_a_model_is_fetched_for_any_command(site, output_of, index, project):
    index.add_package("huggingface_hub", "1.0", HUB_TOOL, script="hf")
    (index.folder / "tiny").write_text("0.5")
    host = site.add_host("--package-index", index.url, env={"HF_ENDPOINT": index.url})
    output = output_of(host, "--no-install", "--model", "tiny", "sh", "-c", 'cat "$HF_HOME/weights"')
    assert output.endswith("0.5")
