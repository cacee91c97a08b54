"""Reading requirements files and pyproject.toml."""

import pytest

from gputide.core.errors import InputError
from gputide.core.projects.requirements import Index
from tests.core.projects.helpers import read_project

PYPROJECT = "[project]\nname = 'p'\ndependencies = ['torch>=2', 'tqdm']\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "# pinned\n\nnumpy==2.1 \\\n  --hash=sha256:ab\n-r more.txt  # and these\n".replace("\n", newline)
    files = {"requirements.txt": text.encode(encoding), "more.txt": "tqdm\n-r requirements.txt"}
    project = read_project(tmp_path, files)
    assert project.requirements.lines == ("numpy==2.1 --hash=sha256:ab", "tqdm")
    assert project.needs.is_plain


def test_the_project_itself_stands_for_its_dependencies_and_its_extras(tmp_path):
    extras = "[project.optional-dependencies]\ndev = ['pytest']\nall = ['p[dev,all]', 'rich']"
    listed = "--prefer-binary\n-c pins.txt\n-e .[all]\nsix"
    files = {"pyproject.toml": PYPROJECT + extras, "requirements.txt": listed, "pins.txt": "tqdm==4.66"}
    requirements = read_project(tmp_path, files).requirements
    assert set(requirements.lines) == {"torch>=2", "tqdm", "pytest", "rich", "six"}
    assert requirements.constraints == ("tqdm==4.66",)


@pytest.mark.parametrize(
    ("line", "hosts", "uses_folder"),
    [
        ("scikit-learn[all] >=1.2, <2 ; python_version >= '3.9'", (), False),
        ("torch==2.4.0+cu121", (), False),
        ("jaraco.zipfile>=1", (), False),
        ("--extra-index-url https://ada:${TOKEN}@Example.org/simple\nsix", ("example.org",), False),
        ("-f http://example.org/wheels\nsix", ("example.org:80",), False),
        ("--index-url=https://pytorch.example.org/whl/cu121\nsix", (), False),
        ("-i https://pytorch.example.org/whl/nightly/cu128\nsix", ("pytorch.example.org",), False),
        ("lib @ git+https://example.org:8443/lib@v1", ("example.org:8443",), False),
        ("-e git+ssh://git@example.org:22/lib#egg=lib", ("example.org",), False),
        ("lib-1.0-py3-none-any.whl", (), True),
        ("./vendor/lib", (), True),
        ("${PACKAGE}", (), True),
    ],
)
def test_each_line_shows_the_host_that_it_needs(tmp_path, line, hosts, uses_folder):
    project = read_project(tmp_path, {"requirements.txt": line})
    assert project.needs.hosts == hosts
    assert project.requirements.use_the_folder is uses_folder


@pytest.mark.parametrize(
    ("line", "taken"),
    [
        ("six @ file:///croot/six_1700000000001/work", "six"),
        ("six @ file:///tmp/build/80754af9/six_1644875935023/work", "six"),
        ("six @ file:///C:/b/abs_1/croot/six_1/work", "six"),
        ("certifi @ file:///home/conda/feedstock_root/build_artifacts/certifi_1/work/certifi", "certifi"),
        ("numpy @ file:///croot/numpy_1/work/dist/numpy-1.26.4-cp311-cp311-linux_x86_64.whl#sha256=a", "numpy==1.26.4"),
    ],
)
def test_a_path_from_condas_builders_is_taken_by_name_with_a_note(tmp_path, line, taken):
    project = read_project(tmp_path, {"requirements.txt": line})
    assert project.requirements.lines == (taken,)
    assert "another machine's" in project.notes[0]


def test_any_other_path_is_never_taken_for_a_strangers_package(tmp_path):
    line = "mylib @ file:///home/ada/work/mylib"
    project = read_project(tmp_path, {"requirements.txt": line})
    assert project.requirements.lines == (line,)
    assert "shares that very path" in project.notes[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"requirements.txt": "-r ../secret.txt"}, "not a file in the task's folder"),
        ({"requirements.txt": "-r missing.txt"}, "not a file in the task's folder"),
        ({"requirements.txt": "-e ../lib"}, "outside the folder that is sent"),
        ({"requirements.txt": "a\n" * 2**20}, "larger than"),
        ({"requirements.txt": b"\x81"}, "'requirements.txt' is not text"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": "[project]\ndependencies = 'torch'"}, "list of strings"),
        ({"requirements.txt": "a\n" * 5001}, "more than 5,000 packages"),
        ({"requirements.txt": "a" * 2001}, "longer than 2,000 characters"),
        ({"environment.yml": "x: &a [b]\ndependencies: *a"}, "has an alias"),
        ({"environment.yml": "dependencies:\n- pip: numpy"}, "pip must be a list"),
        ({"pyproject.toml": PYPROJECT + "[tool]\nuv = 1"}, "must be a table"),
        ({"pyproject.toml": PYPROJECT + "[tool.uv]\nindex = 'a'"}, "must be a table"),
        ({"pyproject.toml": PYPROJECT + "[tool.uv.sources]\ntorch = {path = '../t'}"}, "outside the folder"),
        ({"pyproject.toml": PYPROJECT, "uv.lock": "package = [1]"}, "uv.lock has a value of another kind"),
        ({"pylock.toml": "[[packages]]\nname = 'six'"}, "pylock.toml lacks a value"),
        ({"environment.yml": "dependencies: ["}, "not valid YAML"),
        ({"environment.yml": "name: lab"}, "environment.yml lacks a value for 'dependencies'"),
        ({"requirements.txt": "six=1.16.0=pyhd3eb1b0_1"}, "conda's spelling"),
        ({"environment.yml": "dependencies: ['--prefix=/']"}, "not a package's name"),
        ({"environment.yml": "dependencies: [a]\nchannels: ['../x']"}, "not the name of a channel"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, files, cause):
    (tmp_path / "secret.txt").write_text("x")
    with pytest.raises(InputError, match=cause):
        read_project(tmp_path / "task", files)


def test_uvs_sources_count_only_for_linux_and_for_packages_that_are_installed(tmp_path):
    tables = """
[tool.uv.sources]
Torch = [{ index = "cpu", marker = "sys_platform != 'linux'" }, { index = "gpu", marker = "sys_platform == 'linux'" }]
tqdm = { git = "https://example.org/tqdm" }
linter = { git = "https://other.example.org/linter" }
[[tool.uv.index]]
name = "cpu"
url = "https://pytorch.example.org/whl/cpu"
explicit = true
[[tool.uv.index]]
name = "gpu"
url = "https://pytorch.example.org/whl/cu128"
explicit = true
"""
    project = read_project(tmp_path, {"pyproject.toml": PYPROJECT + tables})
    assert project.requirements.indexes == (Index("https://pytorch.example.org/whl/cu128", packages=("torch",)),)
    assert project.needs.hosts == ("example.org",)
