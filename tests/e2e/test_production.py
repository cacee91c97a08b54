import hashlib
import json
import random
import subprocess

import httpx
import pytest

from tests.support import faults, needs
from tests.support.browser import PASSWORD
from tests.support.deployment import GPUTIDE, Browser, clean_environment
from tests.support.production import ROOT, SERVICES, Production, settings_of
from tests.support.servers import Postgres
from tests.support.waiting import until

LIMIT_MIB = 24

pytestmark = pytest.mark.xdist_group("compose")


@pytest.fixture(scope="module")
def own_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, own_postgres):
    with Production(tmp_path_factory.mktemp("compose"), own_postgres, max_upload_mib=LIMIT_MIB) as site:
        yield site


def test_every_service_has_a_health_check_no_secret_has_a_default_and_only_the_proxy_is_open():
    assert [name for name, service in SERVICES.items() if "healthcheck" not in service] == []
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["proxy"]
    for service in ("postgres", "web-1"):
        with pytest.raises(KeyError, match="POSTGRES_PASSWORD"):
            settings_of(service, GPUTIDE_HOSTNAME="gpus.example.org")


@pytest.mark.parametrize("tls", ["internal", "public", "files"])
def test_the_proxys_file_is_valid_for_each_source_of_certificates(tls):
    command = [needs.program("caddy"), "adapt", "--config", ROOT / "deploy/Caddyfile"]
    env = clean_environment(GPUTIDE_HOSTNAME="gpus.example.org", GPUTIDE_TLS=tls)
    assert b"web-2:8000" in subprocess.run(command, env=env, capture_output=True, check=True).stdout


def test_djangos_deployment_checks_find_nothing(tmp_path):
    env = settings_of("web-1", POSTGRES_PASSWORD="x", GPUTIDE_HOSTNAME="gpus.example.org")
    env = clean_environment(**env | {"GPUTIDE_DATA_DIR": str(tmp_path), "GPUTIDE_DATABASE_URL": ""})
    done = subprocess.run([*GPUTIDE, "admin", "check"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "System check identified no issues (0 silenced).\n"), done.stderr


def test_through_the_proxy_a_file_under_the_limit_arrives_whole_and_one_over_it_is_refused_unsent(site):
    content, bo = random.Random(0).randbytes(LIMIT_MIB * 2**20), site.add_user("cy")
    assert bo.ok("GET", f"uploads/{bo.upload(content)}/")["sha256"] == hashlib.sha256(content).hexdigest()
    sent = []

    def endless():
        for _ in range(4096):
            sent.append(2**20)
            yield content[: 2**20]

    for _ in range(10):  # the refusal races with the proxy's writing
        sent.clear()
        refused = bo.post("uploads/", content=endless(), headers={"Content-Length": str(2**32)})
        assert (refused.json()["code"], sum(sent) < 2**28) == ("too_large", True)
    (site.folder / "large").mkdir()
    (site.folder / "large/data").write_bytes(content * 2)
    assert "at most 24 MiB" in site.cli("data", "put", "large", "large", user=bo).stderr


def test_people_sign_in_over_https_on_either_web_server_and_logs_are_json_without_keys(site):
    browser, link = Browser(site), site.password_link("olga")
    page = browser.submit(str(browser.get(link).url), new_password1=PASSWORD, new_password2=PASSWORD)
    assert (page.url.path, all(cookie.secure for cookie in browser.cookies.jar)) == ("/", True)
    assert [browser.get("/dashboard/").url.path for _ in range(4)] == ["/dashboard/"] * 4
    plain = httpx.get(f"http://127.0.0.1:{site.web_ports[0]}/hosts/")
    assert (plain.headers["Location"], "is at work" in site.admin("health")) == (f"{site.url}/hosts/", True)
    for name in ("web-1", "web-2"):
        text = site.parts[name].log.read_text()
        lines = [json.loads(line) for line in text.splitlines() if not line.startswith(("gputide is", "Create the"))]
        assert any(line.get("route") == "/dashboard/" and line["status"] == 200 and line["time"] for line in lines)
        assert link.split("/")[-2] not in text


def test_nothing_is_lost_repeated_or_overrun_while_every_part_is_killed(site, own_postgres):
    outcome = faults.run(site, own_postgres, tasks=40, seed=1, most_seconds=600)
    assert outcome.violations == []
    assert set(outcome.faults) == {"web", "worker", "redis", "postgres", "proxy", "agent", "link"}
    until(lambda: site.health() == "ok")
