"""`gputide exec`, `shell` and `forward`, and OpenSSH's own programs."""

import os
import subprocess
from contextlib import suppress

import httpx

from tests.support.deployment import Process, run_command
from tests.support.servers import free_port
from tests.support.sessions import Terminal, start_task
from tests.support.waiting import until

PROMPT = "$ "
SERVES_ITS_FOLDER = """
import http.server, pathlib
pathlib.Path("index.html").write_text("curves")
http.server.test(http.server.SimpleHTTPRequestHandler, port=6006, bind="127.0.0.1")
"""


def page_at(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}").text
    return None


def test_exec_passes_on_input_output_and_the_exit_code(site, task_id):
    data = os.urandom(3 * 2**20)
    script = 'cat; echo "$WORD $PWD $1" >&2; exit 7'
    command = [*site.program, "exec", task_id, "--", "sh", "-c", script, "sh", "a $b"]
    result = subprocess.run(command, input=data, capture_output=True, env=site.cli_environment(), timeout=90)
    assert result.stderr == b"inside /task a $b\n"
    assert result.stdout == data
    assert result.returncode == 7


def test_the_options_after_the_program_are_the_programs_own(site, task_id):
    assert site.cli("exec", task_id, "echo", "-h", "-t").stdout == "-h -t\n"
    assert "Write any option first" in site.cli("exec", task_id, "-t", "--", "top").stderr


def test_a_lost_session_says_that_its_task_goes_on(site, host):
    task_id = start_task(site, host)
    with Terminal([*site.program, "shell", task_id], env=site.cli_environment()) as terminal:
        terminal.expect(PROMPT)
        host.agent.restart()
        terminal.expect(f"The connection to the task was lost. Task {task_id} goes on.")
        assert terminal.exit_code() == 1


def test_a_shell_is_a_real_terminal_and_leaves_its_task_running(site, task_id):
    with Terminal([*site.program, "shell", task_id], env=site.cli_environment() | {"TERM": "xterm"}) as terminal:
        assert "\x1b[1;36m" in terminal.expect(PROMPT)
        terminal.type("echo $((6 * 7)); sleep 600\r")
        terminal.expect("42")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        terminal.resize(columns=123, rows=45)
        terminal.type("until stty size | grep 45; do sleep 0.1; done; exit 3\r")
        terminal.expect("45 123")
        assert terminal.exit_code() == 3
    assert site.borrower.task(task_id)["state"] == "running"


def test_a_shell_is_warned_before_its_time_ends_and_its_files_come_home(site, host, project):
    command = [*site.program, "shell", "--host", host.name, "--time", "12s", "--grace", "0"]
    with Terminal(command, env=site.cli_environment(), cwd=project) as terminal:
        terminal.type("echo kept > notes.txt\r")
        terminal.expect("The task's time ends in")
        terminal.expect("Brought back 1 file")
    assert (project / "notes.txt").read_text() == "kept\n"


def test_ssh_scp_sftp_and_rsync_work_with_no_prompt(task_id, openssh, project):
    name = f"{task_id}.gputide"
    (project / "a b.bin").write_bytes(os.urandom(2**20))
    result = openssh.run("ssh", name, "echo $WORD; exit 5")
    assert result.stderr == ""
    assert result.stdout == "inside\n"
    assert result.returncode == 5

    assert openssh.run("scp", project / "a b.bin", f"{name}:one").returncode == 0
    assert openssh.run("sftp", "-b", "-", name, input="mkdir out\nrename one out/two\n").returncode == 0
    assert openssh.run("rsync", "-a", f"{name}:out/", project / "back").returncode == 0
    assert (project / "back/two").read_bytes() == (project / "a b.bin").read_bytes()
    assert "You have no task 'nothing'" in openssh.run("ssh", "nothing.gputide", "true").stderr


def test_a_forwarded_port_comes_back_after_the_agent_has_restarted(site, host, tmp_path):
    task_id = start_task(site, host, SERVES_ITS_FOLDER)
    port = free_port()
    command = [*site.program, "forward", task_id, f"{port}:6006"]
    forward = Process(command, site.cli_environment(), tmp_path / "forward.log")
    try:
        assert forward.until(lambda: page_at(port)) == "curves"
        assert "cannot be used here" in run_command(command, env=site.cli_environment()).stderr
        host.agent.restart()
        until(lambda: "Trying again" in forward.log.read_text())
        assert forward.until(lambda: page_at(port)) == "curves"
        site.borrower.cancel(task_id)
        until(lambda: "The task has ended." in forward.log.read_text())
    finally:
        forward.kill()
