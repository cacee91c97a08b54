"""Matching what a project needs with what hosts offer, before the task is booked."""

import pytest

from tests.reservations.cast import task_body
from tests.support.archives import zipped

OFFER = {"pythons": ["3.11.2", "3.12.4"], "hosts": ["*.example.org"], "conda_channels": ["nvidia"]}


@pytest.fixture
def lab(world):
    return world.machine(installs=True, projects=OFFER)


@pytest.mark.parametrize(
    ("project", "reason"),
    [
        ({"python": ">=3.12", "hosts": ["git.example.org"], "conda_channels": ["nvidia/label/cuda-12"]}, "fits"),
        ({"python": "==3.13.*"}, "python"),
        ({"hosts": ["example.com"]}, "package_source"),
        ({"conda_channels": ["pytorch"]}, "conda"),
    ],
)
def test_a_quote_names_the_need_that_no_host_meets(lab, bo, project, reason):
    assert bo.ok("POST", "quotes/", task_body(install=True, project=project))["reason"] == reason


def test_the_task_goes_to_the_host_that_has_its_python(world, lab, bo):
    newer = world.machine("newer", installs=True, projects={"pythons": ["3.13.1"]})
    assert bo.book(install=True, project={"python": ">=3.13"})["host"] == newer.id


def test_a_request_that_does_not_say_has_its_inputs_read(lab, bo):
    inputs = [{"upload": bo.upload(zipped({".python-version": "3.13", "train.py": ""})), "unpack": True}]
    assert bo.refused("POST", "tasks/", task_body(install=True, inputs=inputs)) == (422, "python")
    assert bo.book(install=True, inputs=inputs, python="3.12")["host"] == lab.id


def test_an_older_agent_gets_a_plain_project_but_no_other_while_a_newer_one_could(world, lab, bo):
    older = world.machine("older", installs=True)
    plain = bo.ok("POST", "quotes/", task_body(install=True, project={"is_plain": True}, host=older.id))
    assert plain["notes"] == []
    assert {bo.book(install=True, project={"has_plain_list": True})["host"] for _ in range(2)} == {lab.id}


@pytest.mark.parametrize("has_plain_list", [True, False])
def test_with_only_older_agents_a_task_runs_as_it_did_and_its_borrower_is_warned(world, bo, has_plain_list):
    older = world.machine(installs=True)
    fields = {"install": True, "project": {"has_plain_list": has_plain_list}, "slurm": {"ntasks": 2}, "cpus": 2}
    notes = " ".join(bo.ok("POST", "quotes/", task_body(**fields))["notes"])
    assert "the project's environment is not honoured" in notes
    assert "`srun` starts its command only once" in notes
    assignment = older.assignment(bo.book(**fields))
    assert assignment.install is has_plain_list
    assert assignment.env["SLURM_CPUS_PER_TASK"] == "2"


def test_a_container_with_a_network_needs_the_whole_network(world, bo):
    world.machine(network=True, allowed_hosts=["example.org"], registries=["localhost"])
    assert bo.refused("POST", "tasks/", task_body(network=True, image="localhost/app")) == (422, "network")
