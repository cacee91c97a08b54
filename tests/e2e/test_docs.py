"""The manual's recipe for the REST API, run as it is written."""

import re

from tests.support import needs
from tests.support.deployment import run_command


def test_the_curl_recipe_works_as_it_is_written(site, tmp_path, request):
    needs.program("curl")
    site.add_host(gpus="1xA100")
    page = (request.config.rootpath / "docs/borrowers/api.md").read_text()
    recipe = re.search(r"## A task with curl.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "train.py").write_text("print('training'); open('model.json', 'w').write('{}')")
    result = run_command(["sh", "-ec", recipe], env=site.cli_environment(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "completed" in result.stdout
    assert "training" in result.stdout
    assert (tmp_path / "model.json").read_text() == "{}"
