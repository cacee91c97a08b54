"""Tasks that run in an image, on real Podman and Docker."""

import pytest

from tests.support.archives import tar
from tests.support.engines import IMAGE, running_engine
from tests.support.waiting import processes_with, until

LOOKS_AROUND = """
id -u; grep CapEff /proc/self/status; cat in; echo "$GREETING"; ls /sys/class/net
head -c 1073741824 /dev/zero > /dev/shm/batch && echo shm
touch /bin/x 2>/dev/null || echo read-only
echo result > out; exit 3
"""
STUBBORN = """setsid sh -c 'trap "echo told" TERM; echo up; while :; do sleep 0.1; done' "$0" & trap '' TERM; wait"""
# Each engine's tests go to one xdist worker, so that the engine starts once.
ENGINES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("podman", "docker")]


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with running_engine(request.param) as engine:
        yield engine


@pytest.fixture
def host(site, engine):
    """A host that runs containers. None may be left after the test."""
    host = site.add_host(*engine.agent_flags, env=engine.env)
    yield host
    host.until_idle()
    assert engine.run("ps", "--all", "--quiet") == ""


def submit(site, host, script, *arguments, image=IMAGE, **fields):
    """Submit a shell script that runs in an image."""
    return site.borrower.submit(host, "", command=["sh", "-c", script, *arguments], image=image, **fields)


def test_a_task_runs_in_its_image_without_privileges_and_with_room_in_shared_memory(site, host):
    bo = site.borrower
    inputs = [{"upload": bo.upload(b"input\n"), "path": "in"}]
    task = bo.final(submit(site, host, LOOKS_AROUND, inputs=inputs, memory_mib=2048, env={"GREETING": "a b"}))
    assert task["state"] == "failed", task["message"]
    assert task["exit_code"] == 3, task["message"]
    lines = bo.log(task["id"]).decode().splitlines()
    assert lines == ["65534", "CapEff:\t0000000000000000", "input", "a b", "lo", "shm", "read-only"]
    assert bo.output(task["id"], "out") == "result\n"


def test_a_stubborn_container_is_told_and_then_ended_with_its_agent_killed(site, host, marker):
    task_id = submit(site, host, STUBBORN, marker, time_seconds=4, grace_seconds=1)
    site.borrower.until(task_id, state="running")
    host.agent.kill()
    until(lambda: not processes_with(marker))
    host.agent.start()
    assert site.borrower.final(task_id)["state"] == "timeout"
    assert b"told" in site.borrower.log(task_id)


def test_only_allowed_registries_are_booked_and_a_missing_image_fails_at_once(site, host):
    for image, status, cause in (
        ("elsewhere.invalid/app", 422, "runs images from elsewhere"),
        ("app:1", 400, "registry"),
    ):
        reply = site.borrower.post("tasks/", json={"command": ["true"], "host": host.id, "image": image})
        assert reply.status_code == status
        assert cause in reply.json()["detail"]
    task_id = submit(site, host, "true", image="localhost/none")
    assert "could not be pulled" in site.borrower.final(task_id)["message"]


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


def test_a_session_needs_nothing_from_the_image(site, host):
    task_id = submit(site, host, "sleep 600", env={"WORD": "inside", "PYTHONHOME": "/nowhere"}, memory_mib=512)
    site.borrower.until(task_id, state="running")
    result = site.cli("exec", task_id, "--", "sh", "-c", 'echo "$WORD $PWD $(id -u)"; command -v python3')
    assert result.stdout == "inside /task 65534\n", result.stderr + site.borrower.log(task_id).decode()
    site.borrower.cancel(task_id)
