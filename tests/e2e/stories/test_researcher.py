import json
import os
import re
import subprocess

from tests.support import needs
from tests.support.deployment import Browser, from_now
from tests.support.index import PackageIndex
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


def test_a_researcher_trains_overnight_from_a_terminal(site, mailbox, project, tmp_path, request):
    index, link = PackageIndex(tmp_path / "index"), Link(site.port)
    request.addfinalizer(index.close)
    request.addfinalizer(link.close)
    flags, tun = ["--package-index", index.url, "--allow-network"], needs.tun()
    tonight, tomorrow = (site.add_host(*flags, lend=False, wrapper=tun) for _ in range(2))
    night = tonight.lend()
    site.says("quota", "set", "--weekly", "40", user=site.root)
    laptop = {name: value for name, value in site.cli_environment().items() if not name.startswith("GPUTIDE")}
    laptop |= {"TZ": "Asia/Tokyo", "WANDB_KEY": "tracking-token-123"}

    def start(*arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*site.program, *arguments], env=laptop, cwd=project, **pipes)

    def gputide(*arguments, code=0):
        with start(*arguments) as process:
            out, err = process.communicate(timeout=90)
        assert (process.returncode, "tracking-token" in out + err) == (code, False), out + err
        return out, err

    # 1. She logs in with nothing pasted, and sees what is free and her hours, in her own zone.
    site.says("invite", "ada@example.org", user=site.root)
    browser = Browser(site)
    browser.submit(mailbox.link("ada@example.org", "invites you"), username="ada", password="a long passphrase")
    with start("login", link.url) as login:
        browser.submit(login.stderr.readline().split()[-1], allow="")
        assert "as ada" in login.communicate(timeout=60)[1]
    hosts, hours = gputide("hosts")
    assert (bool(re.search(r"1 GPU, today .* JST", hosts)), "40 GPU-hours left" in hours) == (True, True)

    # 3. Her data is uploaded once, through a connection that drops.
    (tmp_path / "images").mkdir()
    (tmp_path / "images/all.bin").write_bytes(os.urandom(DATA_BYTES))
    link.hold_up = b"?offset=8"
    with start("data", "put", "images", tmp_path / "images") as upload:
        until(link.is_holding.is_set)
        link.cut()
        link.hold_up = b""
        link.mend()
        assert upload.wait(60) == 0, upload.stderr.read()
    assert [line.endswith("?offset=0") for line in link.puts] == [True, False, False]

    # 2. and 3. Ignore rules keep the repository at home, and a trial catches a typo now.
    files = {"train.py": "pritn()", "requirements.txt": "six", ".git/HEAD": "", ".venv/pyvenv.cfg": ""}
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    run = ["run", "--gpu-memory", "24G", "--mem", "4G", "--network", "--secret", "WANDB_KEY", "--data", "images"]
    log, told = gputide(*run, "--check", "--", "python", "train.py", code=1)
    assert ("pritn" in log, "has 2 files" in told, "Left out: .git/, .venv/" in told) == (True, True, True), log + told
    (project / "train.py").write_text(TRAIN)

    # 4. The quote says what it rests on, or why nothing fits.
    assert "no history" in gputide(*run, "--dry-run", "--", "python", "train.py")[1]
    assert "--resumable" in gputide(*run, "--dry-run", "--time", "5h", "--", "python", "train.py", code=1)[1]

    # 5. An early crash mails her the last lines.
    gputide(*run, "--detach", "--", "python", "train.py", "--crash")
    mail = mailbox.text("ada@example.org", "has failed")
    assert ("ValueError: the loss is NaN" in mail, f"token [secret] data {DATA_BYTES}" in mail) == (True, True)

    # 6. The window closes, and it goes on the next night on another host, with the files that she sent.
    task_id = gputide(*run, "--detach", "--resumable", "--grace", "1s", "--", "python", "train.py")[0].strip()
    (project / "train.py").write_text("edited later")
    until(lambda: "epoch 1" in gputide("logs", task_id)[0])
    site.owner.ok("PATCH", f"windows/{night['id']}/", {"end": from_now(2)})
    tomorrow.lend()
    log, ending = gputide("logs", "-f", task_id)
    assert re.search(rf"epoch 1\n.*attempt 2, on {tomorrow.name}.*epoch 2\n", log, re.DOTALL), log

    # 7. One command brings the results home, and she learns what to ask for next time.
    assert "kept on the server until" in gputide("download", task_id)[1]
    assert [(project / name).read_text() for name in ("checkpoint.txt", "train.py")] == ["2", "edited later"]
    assert "in 2 pieces" in ending
    if json.loads(gputide("show", "--json", task_id)[0])["peak_memory_mib"]:  # only an agent that is root measures it
        assert "of 4 GiB, so --mem 1G would do" in ending
    gputide("logout")
    assert "not logged in" in gputide("ls", code=1)[1]
