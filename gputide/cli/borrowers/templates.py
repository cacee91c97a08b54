"""`gputide templates`."""

import json

import click

from gputide.cli import session, terminal
from gputide.client import Json
from gputide.core.errors import InputError, shown


@click.command()
@click.argument("name", required=False)
@click.option("--script", is_flag=True, help="Print that template's program.")
@terminal.json_option
def templates(name: str | None, script: bool, as_json: bool) -> None:
    """List the ready-made tasks, or show one's parameters.

    \b
    Example:
      gputide templates detect-objects
      gputide run --template detect-objects --param threshold=0.5 videos/
    """
    if script and not name:
        raise click.UsageError("--script needs a template's name.")
    known = {template["name"]: template for template in session.connect().each("templates/")}
    if name and name not in known:
        raise InputError(f"There is no template {shown(name)}. There are: {', '.join(known)}.")
    if as_json:
        terminal.print_json(known[name] if name else list(known.values()))
    elif not name:
        terminal.print_table(("NAME", "WHAT IT DOES"), ((name, template["title"]) for name, template in known.items()))
    elif script:
        click.echo(known[name]["script"], nl=False)
    else:
        click.echo(terminal.plain(f"{known[name]['title']}. {known[name]['description']}") + "\n")
        terminal.print_table(("PARAM", "TYPE", "DEFAULT", ""), map(_row, known[name]["params"].items()))
        if defaults := known[name]["defaults"]:
            click.echo(
                f"\nUnless you say otherwise: {', '.join(f'{k} = {json.dumps(v)}' for k, v in defaults.items())}."
            )


def _row(item: tuple[str, Json]) -> tuple[str, ...]:
    name, param = item
    default = "required" if param["required"] else "" if param["default"] is None else json.dumps(param["default"])
    about = " ".join(filter(None, (param["label"] and f"{param['label']}.", param["help"])))
    return name, "|".join(param["choices"]) or param["type"], default.strip('"'), about
