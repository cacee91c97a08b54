"""Measure sessions into a task, beside OpenSSH on loopback. It needs root and Debian's openssh-server."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks.measuring import BYTES_PER_MB
from gputide.core.sessions import ssh, tunnels
from tests.support import needs
from tests.support.browser import PASSWORD
from tests.support.deployment import Browser, Process, Site
from tests.support.servers import Postgres, free_port, is_listening
from tests.support.sessions import OpenSsh, Terminal, start_task

PROMPTS = 5
KEYS = 300
COPIES = 3
FILE_BYTES = 500 * BYTES_PER_MB
IDLE_SESSIONS = 200
PAGE_LOADS = 300
READY = "is-42"
SAYS_READY = "echo is-$((6 * 7))\r"


@contextmanager
def running_sshd(folder):
    """Yield the settings with which ssh reaches an OpenSSH server that takes only this run's key."""
    for name in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    port = free_port()
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "user_key.pub",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "PidFile": "none",
        "Subsystem": "sftp internal-sftp",
        "SetEnv": f"HOME={folder}",
    }
    (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    Path("/run/sshd").mkdir(exist_ok=True)
    server = Process([needs.program("sshd"), "-D", "-f", folder / "sshd_config"], os.environ, folder / "sshd.log")
    try:
        server.until(lambda: is_listening(port))
        yield (
            f"Host plain\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user_key\n"
            "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
        )
    finally:
        server.kill()


def seconds_to_prompt(command, env):
    """Time a new terminal until its shell has answered a line that was typed ahead."""
    began = time.monotonic()
    with Terminal(command, env=env) as terminal:
        terminal.type(SAYS_READY)
        terminal.expect(READY)
        return time.monotonic() - began


def echo_milliseconds(command, env):
    with Terminal(command, env=env) as terminal:
        terminal.type(SAYS_READY)
        terminal.expect(READY)
        times = []
        for _ in range(KEYS):
            time.sleep(0.01)
            began = time.monotonic()
            terminal.type("%")
            terminal.expect("%")
            times.append(1000 * (time.monotonic() - began))
    return statistics.median(times)


def copy_rate(openssh, program, source, target):
    options = ["--ignore-times", "--whole-file", "--inplace"] if program == "rsync" else []
    began = time.monotonic()
    subprocess.run(openssh.command(program, *options, source, target), env=openssh.env, check=True)
    return FILE_BYTES / BYTES_PER_MB / (time.monotonic() - began)


def measure_terminals(site, host, openssh):
    def into(task_id):
        return {"gputide shell": [*site.program, "shell", task_id], "ssh": openssh.command("ssh", f"{task_id}.gputide")}

    plain = openssh.command("ssh", "plain")
    print(f"OpenSSH: prompt {statistics.median(seconds_to_prompt(plain, openssh.env) for _ in range(PROMPTS)):.2f} s")
    print(f"OpenSSH: echo {echo_milliseconds(plain, openssh.env):.2f} ms")
    for client in ("gputide shell", "ssh"):
        first, later = [], []
        for _ in range(PROMPTS):
            task_id = start_task(site, host)
            time.sleep(1)
            command = into(task_id)[client]
            first.append(seconds_to_prompt(command, openssh.env))
            later.append(seconds_to_prompt(command, openssh.env))
            echo = echo_milliseconds(command, openssh.env) if len(first) == PROMPTS else None
            site.borrower.cancel(task_id)
            site.borrower.final(task_id)
        print(f"{client}: first prompt {statistics.median(first):.2f} s (at most {max(first):.2f})", end=", ")
        print(f"later prompt {statistics.median(later):.2f} s, echo {echo:.2f} ms")


def measure_copies(task_id, openssh, folder):
    source = folder / "large"
    source.write_bytes(os.urandom(FILE_BYTES))
    places = {"OpenSSH": f"plain:{folder}/copy", "gputide": f"{task_id}.gputide:/tmp/copy"}
    for program in ("scp", "rsync"):
        for direction in ("to", "from"):
            rates = {name: [] for name in places}
            for _ in range(COPIES):
                for name, remote in places.items():
                    ends = (source, remote) if direction == "to" else (remote, folder / "back")
                    rates[name].append(copy_rate(openssh, program, *ends))
            theirs, ours = (statistics.median(rates[name]) for name in places)
            print(f"{program} {direction} the task: {ours:.0f} MB/s, OpenSSH {theirs:.0f} MB/s ({ours / theirs:.0%})")


def measure_pages(site, browser, task_id, label):
    times = []
    for _ in range(PAGE_LOADS):
        began = time.monotonic()
        browser.get(f"/tasks/{task_id}/").raise_for_status()
        times.append(1000 * (time.monotonic() - began))
    server = psutil.Process(site.server.popen.pid)
    database_port = int(site.env["GPUTIDE_DATABASE_URL"].rpartition(":")[2].partition("/")[0])
    connection_count = sum(one.raddr[1:] == (database_port,) for one in server.net_connections())
    print(
        f"{label}: a task's page takes {statistics.median(times):.1f} ms. The web server has {connection_count} "
        f"database connections and {server.memory_info().rss / BYTES_PER_MB:.0f} MB."
    )


async def measure_idle_sessions(site, task_id):
    browser = Browser(site)
    browser.set_password(site.password_link("bo"), PASSWORD)
    headers = {"Authorization": f"Bearer {site.borrower.token}"}
    async with AsyncExitStack() as stack:
        for _ in range(IDLE_SESSIONS):
            channel = await tunnels.dial(f"{site.url}/api/v1/tasks/{task_id}/ssh/", headers)
            stack.push_async_callback(channel.close)
            assert (await tunnels.receive_news(channel)).kind == "ready"
            connection = await stack.enter_async_context(ssh.connected(channel))
            await connection.create_process(term_type="xterm")
        await asyncio.to_thread(measure_pages, site, browser, task_id, f"{IDLE_SESSIONS} idle sessions")
    # The page lists each session that was opened, so it is compared with itself after they have been closed.
    await asyncio.sleep(3)
    measure_pages(site, browser, task_id, "No session")


def main():
    with tempfile.TemporaryDirectory() as scratch, Postgres(durable=True) as postgres:
        folder = Path(scratch)
        with running_sshd(folder) as plain_settings, Site(folder, postgres) as site:
            host = site.add_host()
            openssh = OpenSsh(site, folder)
            openssh.config.write_text(plain_settings + openssh.config.read_text())
            measure_terminals(site, host, openssh)
            task_id = start_task(site, host, memory_mib=4096)
            measure_copies(task_id, openssh, folder)
            asyncio.run(measure_idle_sessions(site, task_id))


if __name__ == "__main__":
    main()
