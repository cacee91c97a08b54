"""Having a project's own tool list its packages, in the sandbox."""

import re
from dataclasses import replace

from gputide.agent.environment.builders.own_packages import VARIABLES_FOR_A_BUILD
from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.provisions import Provisions
from gputide.core.projects import requirements_file
from gputide.core.projects.folder import MAX_LOCK_BYTES, ProjectFolder
from gputide.core.projects.requirements import Lister, Requirements, is_path

_LIST_NAME = "listed.txt"
_PRINT_POETRYS_DEPENDENCIES = """
import pathlib, sys
from poetry.core.factory import Factory
for dependency in Factory().create_poetry(pathlib.Path.cwd()).package.requires:
    if not dependency.is_optional() or set(dependency.in_extras) & set(sys.argv[1:]):
        print(dependency.to_pep_508(with_extras=False))
"""
_SCRIPT_BY_LISTER = {
    Lister.UV_EXPORT: """uv export --frozen --no-emit-local --no-header --no-annotate \
--python "$GPUTIDE_ENVIRONMENT/bin/python" "$@" """,
    Lister.POETRY_EXPORT: """POETRY_VIRTUALENVS_CREATE=false UV_COMPILE_BYTECODE=0 \
uv tool run --quiet --no-build --python "$PYTHON" --with poetry-plugin-export \
poetry export --no-interaction --without-urls "$@" """,
    Lister.POETRY_TABLES: f"""uv tool run --quiet --no-build --python "$PYTHON" --from poetry-core \
python -I -c '{_PRINT_POETRYS_DEPENDENCIES}' "$@" """,
    Lister.BUILD_BACKEND: """built=$(mktemp -d) &&
uv pip install --python "$GPUTIDE_ENVIRONMENT/bin/python" --target "$built" --no-deps --no-sources --editable . &&
sed -n -e '/^$/q' -e 's/^Requires-Dist: //p' "$built"/*.dist-info/METADATA""",
}
_MARKER_OF_AN_EXTRA = re.compile(r";.*\bextra\b")


def run(scripts: Scripts, requirements: Requirements) -> Requirements:
    """Return the requirements with the lines that their lister prints. The environment must have been created."""
    assert requirements.lister is not None
    scripts.run_in_sandbox(
        f"Reading {requirements.file_name}",
        f'{_SCRIPT_BY_LISTER[requirements.lister]} > "$RUN/{_LIST_NAME}"',
        Provisions(scripts.environment_in_box),
        arguments=requirements.lister_options,
        variables=VARIABLES_FOR_A_BUILD,
    )
    folder = scripts.steps.folder
    text = ProjectFolder(folder.box / "run").read_text(_LIST_NAME, MAX_LOCK_BYTES)
    listed, _ = requirements_file.read_lines(ProjectFolder(folder.work), requirements.file_name, [text])
    lines = list(listed.lines)
    if requirements.is_locked:
        lines = [line for line in lines if not is_path(line)]  # These are among its local packages.
    if requirements.lister == Lister.BUILD_BACKEND:
        lines = [line for line in lines if not _MARKER_OF_AN_EXTRA.search(line)]  # uv reads the wanted ones itself.
    return replace(requirements, lines=(*requirements.lines, *lines), lister=None)
