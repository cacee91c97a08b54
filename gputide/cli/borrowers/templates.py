"""`gputide templates`, which lists the ready-made tasks and shows their parameters."""

import json

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.client import Json
from gputide.core.errors import InputError, shown


@click.command()
@click.argument("name", required=False)
@click.option("--script", is_flag=True, help="Print that template's program.")
@terminal.json_option
def templates(name: str | None, script: bool, as_json: bool) -> None:
    """List the ready-made tasks, or show the parameters of one.

    \b
    Example:
      gputide templates detect-objects
      gputide run --template detect-objects --param threshold=0.5 videos/
    """
    if script and not name:
        raise click.UsageError("--script needs a template's name.")
    templates_by_name = {template["name"]: template for template in connect().each("templates/")}
    if not name:
        _print_all(list(templates_by_name.values()), as_json=as_json)
        return
    if name not in templates_by_name:
        raise InputError(f"There is no template {shown(name)}. There are: {', '.join(templates_by_name)}.")
    template = templates_by_name[name]
    if as_json:
        terminal.print_json(template)
    elif script:
        click.echo(template["script"], nl=False)
    else:
        _print_details(template)


def _print_all(all_templates: list[Json], *, as_json: bool) -> None:
    if as_json:
        terminal.print_json(all_templates)
    else:
        rows = [(template["name"], template["title"]) for template in all_templates]
        terminal.print_table(("NAME", "WHAT IT DOES"), rows)


def _print_details(template: Json) -> None:
    click.echo(terminal.printable(f"{template['title']}. {template['description']}"))
    click.echo()
    rows = [_param_row(name, param) for name, param in template["params"].items()]
    terminal.print_table(("PARAM", "TYPE", "DEFAULT", ""), rows)
    if template["defaults"]:
        defaults = [f"{field} = {json.dumps(value)}" for field, value in template["defaults"].items()]
        click.echo()
        click.echo(f"Unless you say otherwise: {', '.join(defaults)}.")


def _param_row(name: str, param: Json) -> tuple[str, ...]:
    param_type = "|".join(param["choices"]) or param["type"]
    sentences = []
    if param["label"]:
        sentences.append(f"{param['label']}.")
    if param["help"]:
        sentences.append(param["help"])
    return name, param_type, _describe_default(param), " ".join(sentences)


def _describe_default(param: Json) -> str:
    if param["required"]:
        return "required"
    if param["default"] is None:
        return ""
    return json.dumps(param["default"]).strip('"')
