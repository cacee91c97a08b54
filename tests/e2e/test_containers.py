import secrets

import pytest

from tests.support.archives import tar
from tests.support.engines import IMAGE, call, engine
from tests.support.waiting import processes_with, until

LOOKS_AROUND = """
id -u; grep CapEff /proc/self/status; cat in; echo "$GREETING"; ls /sys/class/net
head -c 1073741824 /dev/zero > /dev/shm/batch && echo shm
touch /bin/x 2>/dev/null || echo read-only
echo result > out; exit 3
"""
STUBBORN = """setsid sh -c 'trap "echo told" TERM; echo up; while :; do sleep 0.1; done' "$0" & trap '' TERM; wait"""


@pytest.fixture(scope="module", params=["podman", "docker"])
def running_engine(request):
    with engine(request.param) as variables:
        yield request.param, variables


@pytest.fixture
def host(site, running_engine):
    name, variables = running_engine
    yield (host := site.add_host("--containers", name, "--registry", "localhost", env=variables))
    host.until_idle()
    assert call(name, variables, "ps", "--all", "--quiet").stdout == ""


def submit(site, host, script, *arguments, **fields):
    return site.borrower.submit(host, "", **{"command": ["sh", "-c", script, *arguments], "image": IMAGE} | fields)


def test_a_task_runs_in_its_image_without_privileges_and_with_room_in_shared_memory(site, host):
    bo = site.borrower
    inputs = [{"upload": bo.upload(b"input\n"), "path": "in"}]
    task = bo.final(submit(site, host, LOOKS_AROUND, inputs=inputs, memory_mib=2048, env={"GREETING": "a b"}))
    assert (task["state"], task["exit_code"]) == ("failed", 3), task["message"]
    lines = bo.log(task["id"]).decode().splitlines()
    assert lines == ["65534", "CapEff:\t0000000000000000", "input", "a b", "lo", "shm", "read-only"]
    assert bo.get(f"tasks/{task['id']}/outputs/out").text == "result\n"


def test_a_stubborn_container_is_told_and_then_ended_with_its_agent_killed(site, host):
    mark = secrets.token_hex(8)
    task_id = submit(site, host, STUBBORN, mark, time_seconds=4, grace_seconds=1)
    site.borrower.until(task_id, state="running")
    host.agent.kill()
    until(lambda: not processes_with(mark))
    host.agent.start()
    assert (site.borrower.final(task_id)["state"], b"told" in site.borrower.log(task_id)) == ("timeout", True)


def test_only_allowed_registries_are_booked_and_a_missing_image_fails_at_once(site, host):
    for image, status, cause in (
        ("elsewhere.invalid/app", 422, "runs images from elsewhere"),
        ("app:1", 400, "registry"),
    ):
        reply = site.borrower.post("tasks/", json={"command": ["true"], "host": host.id, "image": image})
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)
    assert "could not be pulled" in site.borrower.final(submit(site, host, "true", image="localhost/none"))["message"]


def test_a_container_has_its_secrets_and_cannot_write_to_its_data(site, host):
    bo = site.borrower
    bo.ok("POST", "datasets/", {"name": "in-image", "upload": bo.upload(tar({"a": b"data\n"}))})
    script = 'echo "${#KEY} $KEY"; cat /data/in-image/a; touch /data/in-image/b 2>&1'
    task = bo.final(submit(site, host, script, secrets={"KEY": "a $b#'c"}, datasets=["in-image"]))
    assert bo.log(task["id"]).decode().splitlines() == [
        "7 [secret]",
        "data",
        "touch: /data/in-image/b: Read-only file system",
    ]
