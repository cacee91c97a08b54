import pytest

from gputide.core import requirements
from gputide.core.errors import InputError

PYPROJECT = "[project]\nname = 'p'\ndependencies = ['torch>=2', 'tqdm']\n"


def find_requirements(folder, **files):
    """Write files, whose names have an underscore for the dot, and read the folder's requirements."""
    for name, content in files.items():
        data = content if isinstance(content, bytes) else content.encode()
        (folder / name.replace("_", ".")).write_bytes(data)
    return requirements.find(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "# pinned\n\nnumpy==2.1 \\\n  --hash=sha256:ab\n-r more.txt  # and these\n".replace("\n", newline)
    found = find_requirements(tmp_path, requirements_txt=text.encode(encoding), more_txt="tqdm\n-r requirements.txt")
    assert found.lines == ("numpy==2.1 --hash=sha256:ab", "tqdm")
    assert found.beyond_an_index == []


def test_a_pyproject_with_no_dependencies_needs_nothing(tmp_path):
    assert find_requirements(tmp_path, pyproject_toml="[tool.ruff]\n") is None


def test_pyproject_is_used_when_there_is_no_requirements_file(tmp_path):
    found = find_requirements(tmp_path, pyproject_toml=PYPROJECT)
    assert found.lines == ("torch>=2", "tqdm")


def test_the_project_itself_stands_for_its_dependencies(tmp_path):
    found = find_requirements(tmp_path, pyproject_toml=PYPROJECT, requirements_txt="-e .\nsix")
    assert found.lines == ("torch>=2", "tqdm", "six")


def test_extras_constraints_and_harmless_flags_need_no_network(tmp_path):
    pyproject = f"{PYPROJECT}[project.optional-dependencies]\ndev = ['pytest']"
    listed = "--prefer-binary\n-c pins.txt\n-e .[dev]"
    found = find_requirements(tmp_path, pyproject_toml=pyproject, requirements_txt=listed, pins_txt="tqdm==4.66")
    assert found.lines == ("torch>=2", "tqdm", "pytest")
    assert found.constraints == ("tqdm==4.66",)
    assert found.beyond_an_index == []


@pytest.mark.parametrize(
    ("line", "by_name", "uses_folder"),
    [
        ("scikit-learn[all] >=1.2, <2 ; python_version >= '3.9'", True, False),
        ("torch==2.4.0+cu121", True, False),
        ("--extra-index-url https://example.org/simple", False, False),
        ("lib @ git+https://example.org/lib", False, False),
        ("six --no-binary six", False, True),
        ("lib-1.0-py3-none-any.whl", False, True),
        ("lib.tar.gz", False, True),
        ("jaraco.zipfile>=1", True, False),
        ("./vendor/lib", False, True),
        ("${PACKAGE}", False, True),
    ],
)
def test_only_names_and_versions_count_as_coming_from_the_index(tmp_path, line, by_name, uses_folder):
    found = find_requirements(tmp_path, requirements_txt=line)
    assert found.beyond_an_index == ([] if by_name else [line])
    assert found.use_the_folder is uses_folder


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"requirements_txt": "-r ../secret.txt"}, "not a file in the task's folder"),
        ({"requirements_txt": "-r missing.txt"}, "not a file in the task's folder"),
        ({"requirements_txt": "a\n" * 2**20}, "larger than"),
        ({"requirements_txt": b"\x81"}, "'requirements.txt' is not text"),
        ({"pyproject_toml": "[project"}, "not valid TOML"),
        ({"pyproject_toml": "[project]\ndependencies = 'torch'"}, "list of strings"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, files, cause):
    (tmp_path / "secret.txt").write_text("x")
    (tmp_path / "task").mkdir()
    with pytest.raises(InputError, match=cause):
        find_requirements(tmp_path / "task", **files)


@pytest.mark.parametrize(
    ("source", "by_name", "uses_folder"),
    [
        ("Torch = { index = 'mine' }", True, False),
        ("torch = [{ index = 'a', marker = 'os_name == \"nt\"' }, { index = 'b' }]", True, False),
        ("torch = { git = 'https://example.org/torch' }", False, False),
        ("torch = { path = '../torch' }", False, True),
    ],
)
def test_a_source_for_uv_is_read_with_the_dependency(tmp_path, source, by_name, uses_folder):
    found = find_requirements(tmp_path, pyproject_toml=f"{PYPROJECT}[tool.uv.sources]\n{source}")
    assert list(found.sources.by_package) == ["torch"]
    assert found.beyond_an_index == ([] if by_name else ["tool.uv.sources.torch"])
    assert found.use_the_folder is uses_folder


def test_the_source_of_a_package_that_is_not_installed_needs_no_network(tmp_path):
    pyproject = f"{PYPROJECT}[tool.uv.sources]\nlinter = {{ git = 'https://example.org/linter' }}"
    assert not find_requirements(tmp_path, pyproject_toml=pyproject).sources


@pytest.mark.parametrize("settings", ["[tool]\nuv = 1", "[tool.uv]\nindex = 'a'", "[tool.uv.sources]\ntorch = 'a'"])
def test_settings_that_uv_could_not_read_are_refused(tmp_path, settings):
    with pytest.raises(InputError, match="must be a table"):
        find_requirements(tmp_path, pyproject_toml=PYPROJECT + settings)


@pytest.mark.parametrize(
    ("lines", "is_own_choice"),
    [
        ("torch", False),
        ("torch==2.4.0\ntorchinfo==1+local", False),
        ("torch==2.4.0+cu121", True),
        ("torch @ https://example.org/torch.whl", True),
        ("-i https://example.org/cu121\ntorch", True),
        ("--extra-index-url=https://example.org/cu121\ntorch", False),
        ("--index-url https://mirror.example.org/simple\ntorch", False),
    ],
)
def test_a_project_may_choose_its_own_build_of_torch(tmp_path, lines, is_own_choice):
    assert find_requirements(tmp_path, requirements_txt=lines).choose_their_own_torch is is_own_choice
