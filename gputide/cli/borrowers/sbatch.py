"""`gputide sbatch`."""

import hashlib
import sys
from pathlib import Path
from typing import Any

import click

from gputide.cli import session, terminal
from gputide.cli.borrowers import quote_text, run
from gputide.cli.borrowers.task_options import SECRET
from gputide.cli.terminal import say
from gputide.client import Client, _folder
from gputide.core.errors import InputError, shown
from gputide.slurm import options, script
from gputide.slurm.options import Option
from gputide.slurm.translation import Job, translate

_SLURMS = "gputide.sbatch"


class _Sbatch(click.Command):
    """sbatch's own options are taken out first, since only its table knows which of them have a value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        own = {spelling: not flag.is_flag for flag in flags for spelling in (*flag.opts, *flag.secondary_opts)}
        ctx.meta[_SLURMS], own_words, rest = options.split(args, own=own)
        if "--dry-run" in rest and "--" not in args:
            raise click.UsageError("Put --dry-run before the script. To pass it to the script, put -- before that.")
        return super().parse_args(ctx, [*own_words, "--", *rest])


@click.command(cls=_Sbatch)
@click.argument("words", metavar="[SCRIPT [ARGUMENT]...]", nargs=-1)
@click.option("--resumable", is_flag=True, help="It goes on from its own saved files, so it may run in pieces.")
@click.option("--network", is_flag=True, help="The task needs a network.")
@click.option("--install/--no-install", default=True, help="Its requirements.txt or pyproject.toml. [default: install]")
@click.option("--data", "datasets", metavar="NAME", multiple=True, help="A data set, read-only in /data/NAME.")
@click.option("--secret", "secrets", type=SECRET, multiple=True, help="A variable that is masked in the log.")
@run.include_option
@click.option("--dry-run", is_flag=True, help="Only say what it asks for. With --json, print the API's body.")
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)
@terminal.json_option
@click.pass_context
def sbatch(ctx: click.Context, /, words: tuple[str, ...], dry_run: bool, as_json: bool, **extras: Any) -> None:
    """Book a Slurm batch script, with the current folder. It takes sbatch's options, and these.

    Options that have no meaning here are named. `gputide download ID` brings the results and slurm-ID.out home.

    \b
    Example:
      gputide sbatch --gres=gpu:2 --time=8:00:00 train.sbatch
    """
    given: list[Option] = ctx.meta[_SLURMS]
    found = _script(words, given)
    job = translate(found, given, words[1:], terminal.now())
    body = job.body | {name: extras[name] for name in ("resumable", "network", "datasets") if extras[name]}
    for note in job.notes:
        say(note)
    say(quote_text.understood(body))
    folder = _folder_of(job)
    if not body["gpus"]:
        say("Every task here has a GPU, so one that asks for none cannot be booked.")
    if dry_run:
        if job.account:
            say(f"--account={job.account} has a meaning only if you are in a team of that name.")
        if as_json:
            terminal.print_json(body)
        return
    if not body["gpus"]:
        raise InputError("Nothing was booked. Give --gres=gpu:1, or run it on your own machine.")
    client, selection = session.connect(), _folder.select(folder, extras["include"])
    quote_text.describe(selection)
    body |= {"secrets": dict(extras["secrets"]), "team": _team(client, job)}
    body["install"] = extras["install"] and quote_text.has_dependencies(selection, network=extras["network"])
    # As in Slurm, a job that has to wait is queued with no question asked.
    quote = client.quote(folder=selection, **body)
    quote_text.present(quote, body, dry_run="test-only" in job.flags, yes=True)
    if "test-only" in job.flags:
        return
    if not quote["fits"] and "after" not in body:
        say(f"It waits, with no promised start. {quote['message']}")
    inputs: Any = job.script_path and [{"upload": client.upload(found.content)["id"], "path": job.script_path}]
    task = client.submit(folder=selection, inputs=inputs, **body)
    if as_json:
        terminal.print_json(task)
    else:
        click.echo(task["id"] if "parsable" in job.flags else f"Submitted batch job {task['id']}")
    if "wait" in job.flags:
        sys.exit(run.attend(client, task["id"], as_json=False, to=folder, log=sys.stderr.buffer))


def _script(words: tuple[str, ...], given: list[Option]) -> script.Script:
    if wrapped := [option.value for option in given if option.name == "wrap"]:
        if words:
            raise click.UsageError("Give a script or --wrap, not both.")
        return script.read("wrap", f"#!/bin/sh\n{wrapped[-1]}\n".encode())
    if not words and sys.stdin.isatty():
        raise click.UsageError("Give a script, or a command with --wrap.")
    name = words[0] if words else "-"
    with click.open_file(name, "rb") as file:
        data = file.read(script.MAX_BYTES + 1)
    # Jobs of one name predict each other, and scripts that are piped in have nothing else in common.
    return script.read(f"stdin-{hashlib.sha256(data).hexdigest()[:6]}" if name == "-" else Path(name).name, data)


def _folder_of(job: Job) -> Path:
    if job.folder and not Path(job.folder).is_dir():
        say(f"--chdir: there is no folder {shown(job.folder)} here, so the current one is sent.")
        return Path.cwd()
    if job.folder:
        say(f"--chdir: the folder that is sent is {Path(job.folder).resolve()}.")
    return Path(job.folder or ".").resolve()


def _team(client: Client, job: Job) -> str | None:
    if job.account and job.account not in client.get("me/")["teams"]:
        say(f"--account={job.account} has no meaning here: you are in no team of that name.")
        return None
    return job.account
