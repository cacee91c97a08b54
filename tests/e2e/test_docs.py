import re
import subprocess

from tests.support import needs


def test_the_curl_recipe_works_as_it_is_written(site, tmp_path, request):
    needs.program("curl")
    site.add_host(gpus="1xA100")
    page = (request.config.rootpath / "docs/borrowers/api.md").read_text()
    recipe = re.search(r"## A task with curl.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "train.py").write_text("print('training'); open('model.json', 'w').write('{}')")
    options = {"env": site.cli_environment(), "cwd": tmp_path, "capture_output": True, "text": True, "timeout": 90}
    done = subprocess.run(["sh", "-ec", recipe], check=False, **options)
    assert (done.returncode, "completed" in done.stdout, "training" in done.stdout) == (0, True, True), done.stderr
    assert (tmp_path / "model.json").read_text() == "{}"
