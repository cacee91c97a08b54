"""The project's wheel, built and installed as a user would."""

import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import httpx
import pytest

from tests.support.deployment import Site, clean_environment

pytestmark = pytest.mark.xdist_group("packaging")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, request.config.rootpath]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_runs_the_main_job_outside_the_checkout(wheel, tmp_path):
    """The wheel's dependencies are borrowed from this environment, so that the test needs no package index."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    install = ["--python", python, "install", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    imported_from = subprocess.check_output(
        [python, "-c", "import reservations; print(reservations.__file__)"], cwd=tmp_path
    )
    assert imported_from.startswith(bytes(packages))

    with Site(tmp_path, program=[tmp_path / "env/bin/gputide"]) as site:
        assert site.borrower.run(site.add_host(), "pass")["state"] == "completed"
        for page in ("/accounts/login/", "/api/v1/docs/"):
            assets = re.findall(r'"(/static/[^"]+)"', httpx.get(site.url + page).text)
            assert {httpx.get(site.url + asset).status_code for asset in assets} == {200}


def test_the_base_install_has_no_django_and_says_what_the_server_needs(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (metadata_path,) = [name for name in archive.namelist() if name.endswith("METADATA")]
        metadata = archive.read(metadata_path).decode()
    requirements = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    base_requirements = [line for line in requirements if "extra ==" not in line]
    assert not re.search("django|numpy|celery", " ".join(base_requirements))

    def cli_without_django(*arguments):
        script = "import sys; sys.modules.update(django=None, numpy=None); from gputide.cli import main; main()"
        return subprocess.run([sys.executable, "-c", script, *arguments], env=clean_environment(), capture_output=True)

    assert cli_without_django("--help").returncode == 0
    assert b"[server]" in cli_without_django("server").stderr
