"""Who gets in, what a session can reach, and when it ends."""

import json
import subprocess

import pytest
from websockets.sync.client import connect

from tests.support.deployment import Api, Site
from tests.support.servers import free_port
from tests.support.sessions import Terminal, start_task
from tests.support.waiting import processes_with, until


def test_only_the_tasks_user_gets_in_and_each_session_is_audited(site, task_id):
    site.borrower.ok("POST", f"tasks/{task_id}/shares/", {"user": "olga"})
    for other in (site.owner, site.root):
        assert "You have no task" in site.cli("exec", task_id, "true", user=other).stderr
    assert site.borrower.post(f"tasks/{task_id}/ssh/").json()["code"] == "websocket_required"
    assert "session_opened" not in site.borrower.event_kinds(f"tasks/{task_id}")

    assert site.cli("exec", task_id, "true").returncode == 0
    assert site.root.results("audit/")[0]["kind"] == "session_opened"


def test_a_stranger_cannot_pose_as_another_web_server(site):
    with connect(f"ws{site.url.removeprefix('http')}/relay", additional_headers={"gputide-session-key": "a:b"}) as peer:
        assert json.loads(peer.recv())["code"] == "refused"


def test_revoking_a_token_ends_its_sessions(site, task_id):
    token = site.borrower.ok("POST", "tokens/", {"name": "laptop"})
    env = site.cli_environment(Api(site.url, token["token"]))
    with Terminal([*site.program, "shell", task_id], env=env) as terminal:
        terminal.expect("$ ")
        site.borrower.delete(f"tokens/{token['id']}/")
        terminal.expect("is no longer valid")
        assert terminal.exit_code() == 1


def test_a_session_is_inside_the_task_and_what_it_detaches_ends_with_it(site, host, openssh, marker):
    facts = "id -u; readlink /proc/self/ns/net /proc/self/ns/pid /proc/self/ns/mnt; cat /proc/self/cgroup"
    script = f"import os, time; os.system('({facts}) > facts; echo ready'); time.sleep(600)"
    task_id = start_task(site, host, script, grace_seconds=1)
    site.borrower.until_logged(task_id, b"ready")
    assert site.cli("exec", task_id, "--", "sh", "-c", f"({facts}) | cmp - facts").returncode == 0

    name = f"{task_id}.gputide"
    reverse = openssh.run("ssh", "-o", "ExitOnForwardFailure=yes", "-R", f"7000:127.0.0.1:{free_port()}", name, "true")
    assert "remote port forwarding failed" in reverse.stderr

    stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
    assert openssh.run("ssh", name, f"setsid python -c '{stubborn}' {marker} >/dev/null 2>&1 &").returncode == 0
    until(lambda: processes_with(marker))
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)
    assert processes_with(marker) == []


@pytest.mark.parametrize("flag", ["--no-sessions", "--unconfined"])
def test_such_a_host_offers_no_way_in(site, project, flag):
    host = site.add_host(flag)
    assert "offers no way in" in site.cli("exec", start_task(site, host), "true").stderr
    assert "No suitable host offers a way into" in site.cli("shell", "--host", host.name, cwd=project).stderr


def test_a_reader_that_has_stalled_holds_up_no_other_session(site, task_id):
    floods = "import os\nwhile True: os.write(1, bytes(2**20)); open('sent', 'a').write('x')"
    command = [*site.program, "exec", task_id, "--", "python", "-c", floods]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=site.cli_environment()
    ) as stalled:
        try:
            assert stalled.stdout.read(1) == b"\0"
            sent_mib = int(site.cli("exec", task_id, "--", "sh", "-c", "sleep 1; wc -c < sent").stdout)
            assert sent_mib < 32
        finally:
            stalled.kill()


def test_an_idle_shell_is_warned_and_released_while_another_task_waits(tmp_path, prepared, project):
    with Site(tmp_path, prepared=prepared, idle_seconds=12, heartbeat_seconds=1) as site:
        host = site.add_host(gpus="2xRTX 4090")
        busy_id = start_task(site, host, "while True: pass", interactive=True, cpus=1)
        with Terminal([*site.program, "shell", "--cpus", "1"], env=site.cli_environment(), cwd=project) as terminal:
            terminal.expect("$ ")
            terminal.type("touch kept\r")
            waiting_id = site.owner.submit(host, "pass")
            terminal.expect("The task is idle while others wait")
            terminal.expect("so it was released")
            terminal.expect("Brought back 1 file")
        assert site.owner.final(waiting_id)["state"] == "completed"
        assert "idle" not in site.borrower.event_kinds(f"tasks/{busy_id}")
