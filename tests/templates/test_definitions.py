import json
import re

import pytest

from gputide.core.errors import InputError
from gputide.templates import definitions

TEXT = """
title = "Render"
command = ["render", "{scene}", "--size={size}", "--seed={seed}", "{fast}", "--hdr={hdr}"]
work_units = "size * size / 4 / seed"
[params]
scene = { type = "text" }
size = { type = "integer", default = 2, min = 1, max = 9 }
seed = { type = "number", optional = true }
fast = { type = "boolean", default = false, flag = "--fast" }
hdr = { type = "choice", choices = ["1", "no"], default = "no" }
"""
RENDER = definitions.parse(TEXT, has_script=False)


def command_for(**given):
    return RENDER.command_for(RENDER.values(given), script="")


def test_a_value_stays_one_argument_whatever_is_in_it():
    scene = "a b; $(reboot) '{size}' \\1"
    assert command_for(scene=scene) == ["render", scene, "--size=2", "--hdr=no"]


def test_values_are_converted_to_their_parameters_types():
    command = command_for(scene="007", size=3.0, seed="0.5", fast="YES", hdr=1.0)
    assert command == ["render", "007", "--size=3", "--seed=0.5", "--fast", "--hdr=1"]


@pytest.mark.parametrize(("given", "passed"), [("3", "3"), (3, "3"), (3.0, "3"), (30.05, "30.05")])
def test_a_whole_number_gains_no_decimal_point(given, passed):
    assert f"--seed={passed}" in command_for(scene="a", seed=given)


@pytest.mark.parametrize(
    ("values", "work"), [({"size": 4}, 4), ({"size": 4, "seed": 2}, 2), ({"size": 4, "seed": 0}, None)]
)
def test_work_follows_the_formula(values, work):
    assert RENDER.work(values) == work


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"scene": None}, "scene: It needs a value"),
        ({"scene": "--delete"}, "may not begin with -"),
        ({"size": "2.5"}, "size: '2.5' is not a whole number from 1 up to 9"),
        ({"seed": "nan"}, "not a number"),
        ({"fast": "maybe"}, "neither true nor false"),
        ({"hdr": "yes"}, "not one of 1, no"),
        ({"sise": 1}, "no parameter 'sise'. It has: scene, size"),
    ],
)
def test_a_bad_value_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        RENDER.values({"scene": "a"} | given)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("title =", "title", "not valid TOML"),
        ("title =", "titel =", "unknown field `titel`"),
        ('"text"', '"string"', "parameter 'scene' is not valid.*types are integer, number"),
        ("min = 1", "min = 10", "size: Its min is above"),
        ('"--seed={seed}"', '"--seed", "{seed}"', "would stand alone"),
        ("{scene}", "{sene}", "no such parameter"),
        ("default = 2", "default = 20", "default of size"),
        ("/ 4", "+ 4", "work_units has"),
        ("size * size", "frames", "work_units has 'frames'"),
        ("[params]", 'requirements = ["git+https://example.org/a"]\n[params]', "more than a package's name"),
        ("[params]", 'image = "example.org/a"\nrequirements = ["a"]\n[params]', "brings its own"),
    ],
)
def test_a_bad_definition_is_named(old, new, cause):
    with pytest.raises(InputError, match=cause):
        definitions.parse(TEXT.replace(old, new), has_script=False)


@pytest.mark.parametrize(
    "words",
    [
        ["{scene}"],
        ["bash", "-ce", "echo {scene}"],
        ["bash", "-ec", "render {scene}"],
        ["ksh", "-c", "--", "echo {scene}"],
        ["bash", "-c", "-o", "pipefail", "echo {scene}"],
        ["python3", "-c", "print('{scene}')"],
        ["env", "A=1", "{scene}"],
    ],
    ids=" ".join,
)
def test_a_command_that_would_run_a_users_value_is_refused(words):
    quoted_words = ", ".join(json.dumps(word) for word in words)
    text = TEXT.replace('"render", "{scene}"', quoted_words)
    with pytest.raises(InputError, match="run as a command"):
        definitions.parse(text, has_script=False)


def test_a_shell_may_be_given_values_as_its_arguments():
    text = TEXT.replace('"render", "{scene}"', '"sh", "-c", \'render "$1"\', "sh", "{scene}"')
    assert definitions.parse(text, has_script=False).command[2] == 'render "$1"'


@pytest.mark.parametrize("name", ["../a", "a/b/c", "a/..", "-a", "a b", "a?b", "a\n", "é", "https://a/b"])
def test_a_models_name_can_spell_no_path_address_or_option(name):
    with pytest.raises(InputError, match="not a model's name"):
        definitions.shipped()["detect-objects"].definition.values({"model": name})


def test_the_example_in_the_docs_is_valid(request):
    page = (request.config.rootpath / "docs/borrowers/templates.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    definition = definitions.parse(example, has_script=True)
    values = definition.values({"minutes": 30, "passes": 2})
    assert definition.work(values) == 60
