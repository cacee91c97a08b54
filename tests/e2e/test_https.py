"""The embedded server with a certificate of its own, as a small lab would run it."""

import re
import subprocess

import pytest

from tests.support import needs
from tests.support.deployment import Site, run_command


@pytest.fixture
def certificate_and_key(tmp_path, request):
    """The files that the command in the manual makes."""
    needs.program("openssl")
    page = (request.config.rootpath / "docs/operators/README.md").read_text()
    command = re.search(r"openssl req .*?(?<!\\)\n", page, re.DOTALL)[0].replace("10.0.0.5", "127.0.0.1")
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "lab.crt", tmp_path / "lab.key"


def test_the_embedded_server_speaks_https_to_those_who_trust_its_certificate(
    tmp_path, prepared, project, certificate_and_key
):
    certificate, key = certificate_and_key
    site = Site(tmp_path, prepared=prepared)
    site.server_flags = ["--certificate", certificate, "--key", key]
    site.use_https(certificate)
    with site:
        site.add_host()
        assert "hello" in site.says("run", "--time", "1m", "echo", "hello", cwd=project)

        site.trust = {}
        assert "set GPUTIDE_CA_FILE" in site.cli("hosts").stderr
        site.trust = {"GPUTIDE_CA_FILE": str(key)}
        assert "is no PEM certificate" in site.cli("hosts").stderr

        without_the_key = run_command([*site.program, "server", "--certificate", certificate], env=site.env)
        assert "not a PEM certificate and its key" in without_the_key.stderr
