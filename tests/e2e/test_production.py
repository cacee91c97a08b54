"""The production deployment: docker-compose.yml and the proxy's file, run as plain processes."""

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
from tests.support.sessions import start_task
from tests.support.waiting import until

LIMIT_MIB = 24

pytestmark = pytest.mark.xdist_group("compose")


@pytest.fixture(scope="module")
def own_postgres():
    """A PostgreSQL that the tests may kill."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, own_postgres):
    with Production(tmp_path_factory.mktemp("compose"), own_postgres, max_upload_mib=LIMIT_MIB) as site:
        site.root = site.add_user("root", "--admin")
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
    settings = settings_of("web-1", POSTGRES_PASSWORD="x", GPUTIDE_HOSTNAME="gpus.example.org")
    settings |= {"GPUTIDE_DATA_DIR": str(tmp_path), "GPUTIDE_DATABASE_URL": ""}
    env = clean_environment(**settings)
    result = subprocess.run([*GPUTIDE, "admin", "check"], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "System check identified no issues (0 silenced).\n", result.stderr


def test_through_the_proxy_a_file_under_the_limit_arrives_whole_and_one_over_it_is_refused_unsent(site):
    user = site.root
    content = random.Random(0).randbytes(LIMIT_MIB * 2**20)
    upload_id = user.upload(content)
    assert user.ok("GET", f"uploads/{upload_id}/")["sha256"] == hashlib.sha256(content).hexdigest()
    sent_chunks = []

    def four_gib_in_chunks_of_one_mib():
        for number in range(4096):
            sent_chunks.append(number)
            yield content[: 2**20]

    # This is repeated, because the refusal races with the proxy's writing.
    for _ in range(10):
        sent_chunks.clear()
        refused = user.post("uploads/", content=four_gib_in_chunks_of_one_mib(), headers={"Content-Length": str(2**32)})
        assert refused.json()["code"] == "too_large"
        assert len(sent_chunks) < 256

    (site.folder / "large").mkdir()
    (site.folder / "large/data").write_bytes(content * 2)
    assert "at most 24 MiB" in site.cli("data", "put", "large", "large", user=user).stderr


def test_people_sign_in_over_https_on_either_web_server_and_logs_are_json_without_keys(site):
    browser = Browser(site)
    password_link = site.password_link("olga")
    page = browser.set_password(password_link, PASSWORD)
    assert page.url.path == "/"
    assert all(cookie.secure for cookie in browser.cookies.jar)
    # The proxy takes turns between the two web servers.
    for _ in range(4):
        assert browser.get("/dashboard/").url.path == "/dashboard/"
    over_plain_http = httpx.get(f"http://127.0.0.1:{site.web_ports[0]}/hosts/")
    assert over_plain_http.headers["Location"] == f"{site.url}/hosts/"
    assert "is at work" in site.admin("health")

    key_in_the_link = password_link.split("/")[-2]
    for name in ("web-1", "web-2"):
        log = site.parts[name].log.read_text()
        records = [json.loads(line) for line in log.splitlines() if not line.startswith(("gputide is", "Create the"))]
        dashboard_records = [record for record in records if record.get("route") == "/dashboard/"]
        assert any(record["status"] == 200 for record in dashboard_records)
        assert all(record["time"] for record in dashboard_records)
        assert key_in_the_link not in log


def test_a_session_works_whichever_web_servers_its_two_ends_land_on(site):
    needs.sandbox()
    task_id = start_task(site, site.add_host())
    # The proxy takes turns between the web servers, so sessions land in each combination.
    for number in range(6):
        assert site.cli("exec", task_id, "echo", str(number)).stdout == f"{number}\n"
    site.borrower.cancel(task_id)
    site.borrower.final(task_id)
    site.close_hosts()


def test_nothing_is_lost_repeated_or_overrun_while_every_part_is_killed(site, own_postgres):
    outcome = faults.run(site, own_postgres, tasks=40, seed=1, most_seconds=600)
    assert outcome.violations == []
    assert set(outcome.faults) == {"web", "worker", "redis", "postgres", "proxy", "agent", "link"}
    until(lambda: site.health() == "ok")
