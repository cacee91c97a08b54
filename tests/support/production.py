"""What docker-compose.yml runs, as plain processes: its commands, its settings and its proxy's file."""

import re
from pathlib import Path

import yaml

from tests.support import needs
from tests.support.deployment import Process, Site, clean_environment
from tests.support.servers import free_port, is_listening
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]

# Compose's ${NAME:?message} for a required variable, and ${NAME:-default} for an optional one.
_COMPOSE_VARIABLE = re.compile(r"\$\{(?P<name>\w+):(?P<operator>.)(?P<default>.*?)}")


def settings_of(service, **dot_env):
    """Return a service's environment. `dot_env` has the required variables, which an operator would put in .env."""

    def expand(variable):
        is_required = variable["operator"] == "?"
        return dot_env[variable["name"]] if is_required else variable["default"]

    return {name: _COMPOSE_VARIABLE.sub(expand, text) for name, text in SERVICES[service]["environment"].items()}


class Production(Site):
    """A site that differs from the Compose file only in its addresses. `parts` has its processes by name."""

    def _start(self):
        self.parts = {}
        self.web_ports = []
        caddy = needs.program("caddy")
        authority_file = self.folder / "caddy/pki/authorities/local/root.crt"
        self.use_https(authority_file)
        self._start_backing_services()
        self.parts["redis"] = self.redis
        self._start_web_servers_and_workers()
        self._start_proxy(caddy)
        self.parts["proxy"].until(authority_file.exists)
        self._connect_users()
        until(lambda: all(map(is_listening, self.web_ports)) and self.health() == "ok", seconds=180)

    def _start_web_servers_and_workers(self):
        self.env = settings_of("web-1", POSTGRES_PASSWORD="", GPUTIDE_HOSTNAME="127.0.0.1") | self.env
        for name, service in SERVICES.items():
            if "build" not in service:  # Only gputide's own services are built.
                continue
            arguments = [word.replace("0.0.0.0", "127.0.0.1") for word in service["command"][1:]]
            if "server" in arguments:
                port = free_port()
                self.web_ports.append(port)
                arguments += ["--port", str(port)]
            self.parts[name] = Process([*self.program, *arguments], self.env, self.folder / f"{name}.log")

    def _start_proxy(self, caddy):
        env = clean_environment(
            **settings_of("proxy", GPUTIDE_HOSTNAME="127.0.0.1"),
            BIND="127.0.0.1",
            HTTP_PORT=str(free_port()),
            HTTPS_PORT=str(self.port),
            UPSTREAMS=" ".join(f"127.0.0.1:{port}" for port in self.web_ports),
            XDG_DATA_HOME=str(self.folder),
            XDG_CONFIG_HOME=str(self.folder),
        )
        command = [caddy, "run", "--config", ROOT / "deploy/Caddyfile"]
        self.parts["proxy"] = Process(command, env, self.folder / "proxy.txt")

    def __exit__(self, *_):
        self.close_hosts()
        for part in self.parts.values():
            part.kill()
