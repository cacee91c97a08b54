"""What docker-compose.yml runs, as plain processes: its commands, its settings and its proxy's file."""

import re
from pathlib import Path

import httpx
import yaml

from tests.support import needs
from tests.support.deployment import Process, Site, clean_environment
from tests.support.servers import Redis, free_port, is_listening
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def settings_of(service, **given):
    """With `given` in place of .env."""
    pairs = SERVICES[service]["environment"].items()
    return {
        name: re.sub(r"\$\{(\w+):(.)(.*?)}", lambda m: given[m[1]] if m[2] == "?" else m[3], text)
        for name, text in pairs
    }


class Production(Site):
    """Only the addresses differ."""

    def _start(self):
        self.parts, ports = {}, []
        caddy = needs.program("caddy")
        self.serve_https(authority := self.folder / "caddy/pki/authorities/local/root.crt")
        self.redis = Redis()
        self.redis.start()
        self.parts["redis"] = self.redis
        self.env |= {"GPUTIDE_DATABASE_URL": self._postgres.new_database(), "GPUTIDE_BROKER_URL": self.redis.url}
        self.env = settings_of("web-1", POSTGRES_PASSWORD="", GPUTIDE_HOSTNAME="127.0.0.1") | self.env
        for name, service in SERVICES.items():
            if "build" in service:
                words = [word.replace("0.0.0.0", "127.0.0.1") for word in service["command"][1:]]
                ports += [free_port()] * ("server" in words)
                words += ["--port", str(ports[-1])] * ("server" in words)
                self.parts[name] = Process([*self.program, *words], self.env, self.folder / f"{name}.log")
        self.web_ports = ports
        addresses = {"BIND": "127.0.0.1", "HTTP_PORT": str(free_port()), "HTTPS_PORT": str(self.port)}
        addresses["UPSTREAMS"] = " ".join(f"127.0.0.1:{port}" for port in ports)
        folders = dict.fromkeys(["XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(self.folder))
        env = clean_environment(**settings_of("proxy", GPUTIDE_HOSTNAME="127.0.0.1"), **addresses, **folders)
        command = [caddy, "run", "--config", ROOT / "deploy/Caddyfile"]
        self.parts["proxy"] = Process(command, env, self.folder / "proxy.txt")
        until(lambda: self.parts["proxy"].is_alive() and authority.exists())
        self.owner, self.borrower = self.add_user("olga", "--owner"), self.add_user("bo")
        until(lambda: all(map(is_listening, ports)) and self.health() == "ok", 180)

    def health(self):
        try:
            return httpx.get(f"{self.url}/healthz", verify=self.verify).json()["status"]
        except (httpx.HTTPError, ValueError):
            return "unreachable"

    def __exit__(self, *_):
        self.close_hosts()
        for part in self.parts.values():
            part.kill()
