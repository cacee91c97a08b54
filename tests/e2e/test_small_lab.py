import re
import subprocess

import pytest

from tests.support import needs
from tests.support.deployment import Site


@pytest.fixture
def certificate(tmp_path, request):
    """Made by the line in the docs."""
    needs.program("openssl")
    line = re.search(
        r"openssl req .*?(?<!\\)\n", (request.config.rootpath / "docs/operators/README.md").read_text(), re.DOTALL
    )[0]
    subprocess.run(["sh", "-c", line.replace("10.0.0.5", "127.0.0.1")], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "lab.crt", tmp_path / "lab.key"


def test_the_embedded_server_speaks_https_to_those_who_trust_its_certificate(tmp_path, certificate):
    site = Site(tmp_path)
    site.flags = ["--certificate", certificate[0], "--key", certificate[1]]
    site.serve_https(certificate[0])
    with site:
        site.add_host()
        (tmp_path / "project").mkdir()
        assert "hello" in site.says("run", "--time", "1m", "echo", "hello", cwd=tmp_path / "project")
        site.trust = {}
        assert "set GPUTIDE_CA_FILE" in site.cli("hosts").stderr
        site.trust = {"GPUTIDE_CA_FILE": str(certificate[1])}
        assert "is no PEM certificate" in site.cli("hosts").stderr
        refused = subprocess.run(
            [*site.program, "server", "--certificate", certificate[0]], env=site.env, capture_output=True
        )
        assert b"not a PEM certificate and its key" in refused.stderr
