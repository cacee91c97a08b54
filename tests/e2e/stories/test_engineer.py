"""An engineer brings a project up on someone else's machine, with no account there."""

import re
from contextlib import closing, suppress

import httpx
from playwright.sync_api import expect

from tests.support import needs
from tests.support.deployment import Process
from tests.support.index import TASK_PYTHON_VERSION
from tests.support.projects import pyproject, run_uv, write_files
from tests.support.servers import free_port
from tests.support.sessions import OpenSsh, Terminal

TRAIN = """
import pathlib, sys, time
from tensorboard.summary import Writer

writer = Writer("runs")
for step in range(3):
    writer.add_scalar("loss", 1 / step, step)
writer.flush()
pathlib.Path("sample.txt").write_text("newest")
print("trained")
time.sleep(float(sys.argv[1]))
"""


def json_at(url, **options):
    with suppress(httpx.HTTPError, ValueError):
        return httpx.get(url, **options).json()
    return None


def mend_as_an_editor_would(openssh, name, folder):
    """VS Code's Remote-SSH pipes a script into a shell that has no terminal, with a SOCKS port, and copies files."""
    editor = openssh.run("ssh", "-T", "-D", f"127.0.0.1:{free_port()}", name, "bash", input="uname -s; pwd")
    assert editor.stdout == "Linux\n/task\n"
    (folder / "mended.py").write_text(TRAIN.replace("1 / step", "1 / (step + 1)"))
    assert openssh.run("scp", folder / "mended.py", f"{name}:train.py").returncode == 0


def test_the_engineer_mends_a_crash_in_a_shell_and_watches_tensorboard(site, index, project, tmp_path):
    needs.sandbox()
    openssh = OpenSsh(site, tmp_path)
    index.download_for_tasks("tensorboard")
    site.add_host("--package-index", index.url)
    settings = pyproject("tensorboard").replace(">=3.10", f"~={TASK_PYTHON_VERSION}")
    write_files(project, {"pyproject.toml": settings, "train.py": TRAIN})
    run_uv(project, index, "lock")

    with Terminal([*site.program, "shell"], env=site.cli_environment(), cwd=project) as terminal:
        task_id = re.search(r"Submitted as task (\w+)", terminal.expect("$ ", seconds=300))[1]
        terminal.type("echo GPU $CUDA_VISIBLE_DEVICES; python train.py 0\r")
        assert "GPU 0" in terminal.expect("ZeroDivisionError")
        mend_as_an_editor_would(openssh, f"{task_id}.gputide", tmp_path)
        terminal.type("python train.py 0 && rm -r runs sample.txt; exit\r")
        terminal.expect("Brought back 1 file")
        assert terminal.exit_code() == 0
    assert "1 / (step + 1)" in (project / "train.py").read_text()
    assert site.borrower.task(task_id)["state"] == "completed"

    line = "tensorboard --logdir runs --load_fast false & python train.py 600"
    task_id = site.cli("run", "--detach", "--", "sh", "-c", line, cwd=project).stdout.strip()
    port = free_port()
    forward = Process([*site.program, "forward", task_id, f"{port}:6006"], site.cli_environment(), tmp_path / "forward")
    try:
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars"
        curve = forward.until(lambda: json_at(url, params={"run": ".", "tag": "loss"}))
    finally:
        forward.kill()
    assert [round(loss, 2) for _, _, loss in curve] == [1, 0.5, 0.33]
    site.says("download", task_id, cwd=project)
    assert (project / "sample.txt").read_text() == "newest"


def test_the_engineer_works_in_jupyterlab_and_the_notebook_comes_home(site, index, project, chromium):
    needs.sandbox()
    index.download_for_tasks("jupyterlab")
    site.add_host("--package-index", index.url)
    write_files(project, {"requirements.txt": "six\n"})
    with Terminal([*site.program, "jupyter"], env=site.cli_environment(), cwd=project) as terminal:
        terminal.expect("http://127.0.0.1:", seconds=400)
        address = "http://127.0.0.1:" + terminal.expect("\n").strip()
        assert httpx.get(address.partition("/lab")[0] + "/api/contents").status_code == 403

        with closing(chromium.stranger()) as page:
            page.goto(address)
            page.locator(".jp-LauncherCard[data-category=Notebook]").click(timeout=60_000)
            expect(page.get_by_text("| Idle")).to_be_visible(timeout=60_000)
            page.locator(".jp-Notebook .cm-content").first.fill("import six; open('answer', 'w').write('42') + 40")
            page.keyboard.press("Shift+Enter")
            expect(page.locator(".jp-OutputArea-output")).to_have_text("42", timeout=60_000)
        terminal.type("\x03")
        terminal.expect("Brought back")
        assert terminal.exit_code() == 0
    assert (project / "answer").read_text() == "42"
    assert (project / "Untitled.ipynb").exists()
