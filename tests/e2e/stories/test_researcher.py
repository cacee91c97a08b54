"""A researcher trains a model overnight, from a terminal."""

import json
import os
import re
import subprocess
from contextlib import closing

import pytest

from tests.support import needs
from tests.support.deployment import Browser, from_now, run_command
from tests.support.servers import Link
from tests.support.waiting import until

TRAIN = """
import os, pathlib, sys, time, six
print("token", os.environ["WANDB_KEY"], "data", os.path.getsize(os.environ["GPUTIDE_DATA"] + "/images/all.bin"))
if "--crash" in sys.argv:
    raise ValueError("the loss is NaN")
checkpoint = pathlib.Path("checkpoint.txt")
epoch = int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1
checkpoint.write_text(str(epoch))
print("epoch", epoch)
time.sleep(600 if epoch == 1 else 0)
"""
DATA_BYTES = 20 * 2**20
SECRET = "tracking-token-123"


class Laptop:
    """Her terminal in Tokyo. It is not logged in at first, and has a secret in its environment."""

    def __init__(self, site, project):
        self._program = site.program
        env = site.logged_out_environment() | {"TZ": "Asia/Tokyo", "WANDB_KEY": SECRET}
        self._options = {"env": env, "cwd": project, "stdin": subprocess.DEVNULL}

    def start(self, *arguments):
        command = [*self._program, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **self._options)

    def run(self, *arguments, exit_code=0):
        result = run_command([*self._program, *arguments], **self._options)
        output = result.stdout + result.stderr
        assert result.returncode == exit_code, output
        assert "tracking-token" not in output
        return result


@pytest.fixture
def link(site):
    with closing(Link(site.port)) as link:
        yield link


def test_a_researcher_trains_overnight_from_a_terminal(site, mailbox, project, index, link, tmp_path):
    flags = ["--package-index", index.url, "--allow-network"]
    first_host = site.add_host(*flags, lend=False, wrapper=needs.tun())
    second_host = site.add_host(*flags, lend=False, wrapper=needs.tun())
    first_night = first_host.lend()
    site.says("quota", "set", "--weekly", "40", user=site.root)
    laptop = Laptop(site, project)

    # 1. She logs in with nothing pasted, and sees what is free and her hours, in her own zone.
    site.says("invite", "ada@example.org", user=site.root)
    browser = Browser(site)
    browser.submit(mailbox.link("ada@example.org", "invites you"), username="ada", password="a long passphrase")
    with laptop.start("login", link.url) as login:
        approval_url = login.stderr.readline().split()[-1]
        browser.submit(approval_url, allow="")
        _, greeting = login.communicate(timeout=60)
    assert "as ada" in greeting
    hosts = laptop.run("hosts")
    assert re.search(r"1 GPU, today .* JST", hosts.stdout)
    assert "40 GPU-hours left" in hosts.stderr

    # 2. Her data is uploaded once, through a connection that drops at the second of its three chunks.
    (tmp_path / "images").mkdir()
    (tmp_path / "images/all.bin").write_bytes(os.urandom(DATA_BYTES))
    link.stall_requests_with(b"&offset=8")
    with laptop.start("data", "put", "images", tmp_path / "images") as upload:
        until(link.has_stalled.is_set)
        link.cut()
        link.stop_stalling()
        link.mend()
        assert upload.wait(60) == 0, upload.stderr.read()
    assert link.carried_bytes < 1.5 * DATA_BYTES

    # 3. Ignore rules keep the repository at home, and a trial run catches a typo now.
    files = {"train.py": "pritn()", "requirements.txt": "six", ".git/HEAD": "", ".venv/pyvenv.cfg": ""}
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    run = ["run", "--gpu-memory", "24G", "--mem", "4G", "--network", "--secret", "WANDB_KEY", "--data", "images"]
    train = ["--", "python", "train.py"]
    trial = laptop.run(*run, "--check", *train, exit_code=1)
    assert "pritn" in trial.stdout
    assert "has 2 files" in trial.stderr
    assert "Left out: .git/, .venv/" in trial.stderr
    (project / "train.py").write_text(TRAIN)

    # 4. The quote says what it rests on, or why nothing fits.
    assert "no history" in laptop.run(*run, "--dry-run", *train).stderr
    assert "--resumable" in laptop.run(*run, "--dry-run", "--time", "5h", *train, exit_code=1).stderr

    # 5. An early crash mails her the last lines.
    laptop.run(*run, "--detach", *train, "--crash")
    mail = mailbox.text("ada@example.org", "has failed")
    assert "ValueError: the loss is NaN" in mail
    assert f"token [secret] data {DATA_BYTES}" in mail

    # 6. The window closes, and the task goes on the next night on another host, with the files that she sent.
    task_id = laptop.run(*run, "--detach", "--resumable", "--grace", "1s", *train).stdout.strip()
    (project / "train.py").write_text("edited later")
    until(lambda: "epoch 1" in laptop.run("logs", task_id).stdout)
    site.owner.ok("PATCH", f"windows/{first_night['id']}/", {"end": from_now(2)})
    second_host.lend()
    followed = laptop.run("logs", "-f", task_id)
    both_nights = rf"epoch 1\n.*attempt 2, on {second_host.name}.*epoch 2\n"
    assert re.search(both_nights, followed.stdout, re.DOTALL), followed.stdout

    # 7. One command brings the results home, and she learns what to ask for next time.
    downloaded = laptop.run("download", task_id)
    assert "kept on the server until" in downloaded.stderr
    assert (project / "checkpoint.txt").read_text() == "2"
    assert (project / "train.py").read_text() == "edited later"
    assert "in 2 pieces" in followed.stderr
    task = json.loads(laptop.run("show", "--json", task_id).stdout)
    if task["peak_memory_mib"]:  # Only an agent that runs as root measures it.
        assert "of 4 GiB, so --mem 1G would do" in followed.stderr
    laptop.run("logout")
    assert "not logged in" in laptop.run("ls", exit_code=1).stderr
