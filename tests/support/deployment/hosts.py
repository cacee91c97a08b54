"""A host with a real agent."""

import secrets
from contextlib import suppress
from functools import partial

import httpx

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor.watchdog import Watchdog
from tests.support import needs
from tests.support.deployment.clients import from_now
from tests.support.deployment.processes import Process, clean_environment, run_command
from tests.support.servers import Link
from tests.support.waiting import until


def _is_over(attempt, watchdog):
    """A test may have stopped the attempt's supervisor, which then needs the watchdog."""
    watchdog.check()
    return not attempt.is_supervised()


class Host:
    """A host with a running agent. `flags` are options of `gputide agent run`.

    - `gpus` are the cards to simulate. With None, the agent asks NVML.
    - `relayed` makes the agent connect through `self.link`, which a test can cut.
    - `wrapper` is a command to put before the agent's. `{state_dir}` in it stands for the agent's state folder.
    - `created` is the API's record of a host that has been added already, with its join token.
    - `program` is the agent's `gputide` command, if that differs from the site's.
    """

    def __init__(
        self, site, *flags, gpus="1xRTX 4090", env=None, relayed=False, wrapper=(), created=None, program=None
    ):
        env = env or {}
        if "NVML_STUB" in env:
            needs.no_real_driver()
        if created is None:
            created = site.owner.ok("POST", "hosts/", {"name": f"host-{secrets.token_hex(3)}", "turnover_seconds": 0})
        self.site = site
        self.id = created["id"]
        self.name = created["name"]
        self.state_dir = site.folder / self.name
        self.state_dir.mkdir()
        self.link = Link(site.port, httpx.URL(site.url).scheme) if relayed else None

        wrapper = [word.format(state_dir=self.state_dir) for word in wrapper]
        program = program or site.program
        self._agent_command = [*wrapper, *program, "agent"]
        command = [*self._agent_command, "run", "--state-dir", self.state_dir, *flags, *needs.isolation_flags()]
        if gpus:
            command += ["--simulate-gpus", gpus]
        self._join(command, clean_environment(**site.trust, **env), created["join_token"])

    def _join(self, command, env, join_token):
        server_url = self.link.url if self.link else self.site.url
        first_command = [*command, "--server", server_url, "--token", join_token]
        self.agent = Process(first_command, env, self.site.folder / f"{self.name}.log")
        self.agent.command = command  # A restarted agent needs no token.
        self.agent.until(lambda: self.get()["status"] == "online")

    def get(self):
        """Return the API's record of the host, as its owner sees it."""
        return self.site.owner.ok("GET", f"hosts/{self.id}/")

    def update(self, **fields):
        return self.site.owner.ok("PATCH", f"hosts/{self.id}/", fields)

    def reclaim_now(self, **fields):
        return self.site.owner.ok("POST", f"hosts/{self.id}/reclaim/", {"mode": "now"} | fields)

    def command(self, *arguments):
        """Run one of `gputide agent`'s commands on the host, as its owner would."""
        command = [*self._agent_command, *arguments, "--state-dir", self.state_dir]
        return run_command(command, env=self.agent.env, cwd=self.site.folder, timeout=None)

    def lend(self, seconds=3 * 3600, **fields):
        """Add a window that began a minute ago and ends `seconds` from now."""
        window = {"host": self.id, "timezone": "UTC", "start": from_now(-60), "end": from_now(seconds)} | fields
        return self.site.owner.ok("POST", "windows/", window)

    def create_go_file(self):
        """Create the file `go` in the folder of the host's only task. Some of the tests' scripts wait for it."""
        (work_folder,) = self.state_dir.glob("attempts/*/box/work")
        (work_folder / "go").touch()

    def until_idle(self):
        """Wait until the agent has cleaned up after all tasks, which happens a moment after they become final."""
        until(lambda: not any((self.state_dir / "attempts").iterdir()))

    def close(self):
        """Kill the agent and its tasks, and delete the host's windows so that no later task is booked on it."""
        self.agent.kill()
        for attempt in AttemptFolder.all_in(self.state_dir):
            attempt.abort()
            until(partial(_is_over, attempt, Watchdog(attempt)))
            attempt.end()
            attempt.remove()
        if self.link:
            self.link.close()
        with suppress(httpx.HTTPError):
            for window in self.site.owner.results("windows/", host=self.id):
                self.site.owner.delete(f"windows/{window['id']}/")
