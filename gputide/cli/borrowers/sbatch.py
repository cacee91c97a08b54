"""`gputide sbatch`, which books a Slurm batch script."""

import hashlib
import sys
from pathlib import Path
from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.borrowers.project_text import environment_options, settle_installation
from gputide.cli.borrowers.quote_text import confirm_quote
from gputide.cli.borrowers.request_text import describe_request, report_selection
from gputide.cli.borrowers.task_options import SECRET, data_option, include_option, pause_option
from gputide.cli.borrowers.task_watching import follow_and_download
from gputide.cli.connection import connect
from gputide.cli.terminal import say
from gputide.client import Client, Json, Task, _folder
from gputide.client._types import Input
from gputide.core.errors import shown
from gputide.slurm import script
from gputide.slurm.options import Option, split_options
from gputide.slurm.translation import Job, translate

# The key in click's `Context.meta` under which the command finds the options that belong to sbatch.
_SBATCH_OPTIONS_KEY = "gputide.sbatch"
_OPTIONS_THAT_ARE_FIELDS = ("resumable", "network", "datasets", "install_from", "python", "models")


class _SbatchCommand(click.Command):
    """A command that takes sbatch's options out before click parses the rest.

    Click could not skip them, since only sbatch's table says which of them are followed by a value.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value_by_spelling = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option):
                for spelling in param.opts + param.secondary_opts:
                    takes_value_by_spelling[spelling] = not param.is_flag
        split = split_options(args, gputide_options=takes_value_by_spelling)
        if "--dry-run" in split.arguments and "--" not in args:
            raise click.UsageError("Put --dry-run before the script. To pass it to the script, put -- before that.")
        ctx.meta[_SBATCH_OPTIONS_KEY] = split.options
        return super().parse_args(ctx, [*split.gputide_words, "--", *split.arguments])


@click.command(cls=_SbatchCommand)
@click.argument("words", metavar="[SCRIPT [ARGUMENT]...]", nargs=-1)
@click.option("--resumable", is_flag=True, help="It goes on from its own saved files, so it may run in pieces.")
@pause_option
@click.option("--network", is_flag=True, help="The task needs a network.")
@environment_options
@data_option
@click.option("--secret", "secrets", type=SECRET, multiple=True, help="A variable that is masked in the log.")
@include_option
@click.option("--dry-run", is_flag=True, help="Only say what it asks for. With --json, print the API's body.")
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)
@terminal.json_option
@click.pass_context
def sbatch(ctx: click.Context, /, words: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Book a Slurm batch script, with the current folder.

    This takes sbatch's own options as well as those below, and tells you of any that has no meaning here.
    `gputide download ID` fetches the results and slurm-ID.out.

    \b
    Example:
      gputide sbatch --gres=gpu:2 --time=8:00:00 train.sbatch
    """
    sbatch_options: list[Option] = ctx.meta[_SBATCH_OPTIONS_KEY]
    batch_script = _read_script(words, sbatch_options)
    job = translate(batch_script, sbatch_options, arguments=words[1:], now=terminal.now())
    body = job.body | {name: options[name] for name in _OPTIONS_THAT_ARE_FIELDS if options[name]}
    if options["pause"] is not None:
        body["pause"] = options["pause"]
    if "quiet" in job.flags:
        terminal.be_quiet()
    for note in job.notes:
        say(note)
    say(describe_request(body))
    folder = _choose_folder(job)
    if dry_run:
        _finish_dry_run(job, body, as_json=as_json)
        return

    client = connect()
    selection = _folder.select_project(folder, options["include"], datasets=options["datasets"])
    report_selection(selection)
    body["secrets"] = dict(options["secrets"])
    body["team"] = _choose_team(client, job)
    body["install"] = options["install"]
    settle_installation(selection, body)
    quote = client.quote(folder=selection, **body)
    is_test_only = "test-only" in job.flags
    # As in Slurm, a job that has to wait is queued without a question.
    confirm_quote(quote, body, dry_run=is_test_only, yes=True)
    if is_test_only:
        return
    if not quote["fits"] and "after" not in body:
        say(f"It waits, with no promised start. {quote['message']}")

    body["inputs"] = _upload_script(client, batch_script, job)
    task = client.submit(folder=selection, **body)
    _print_booked_task(task, job, as_json=as_json)
    if "wait" in job.flags:
        sys.exit(follow_and_download(client, task["id"], folder=folder, log=sys.stderr.buffer, as_json=False))


def _read_script(words: tuple[str, ...], sbatch_options: list[Option]) -> script.Script:
    """Read the script from --wrap, from the file that is named, or from standard input."""
    if wrapped_commands := [option.value for option in sbatch_options if option.name == "wrap"]:
        if words:
            raise click.UsageError("Give a script or --wrap, not both.")
        return script.read("wrap", f"#!/bin/sh\n{wrapped_commands[-1]}\n".encode())
    if not words and sys.stdin.isatty():
        raise click.UsageError("Give a script, or a command with --wrap.")
    path = words[0] if words else "-"
    with click.open_file(path, "rb") as file:
        data = file.read(script.MAX_SCRIPT_BYTES + 1)
    if path != "-":
        return script.read(Path(path).name, data)
    # Jobs of one name predict each other's run times, so different scripts that are piped in need different names.
    digest = hashlib.sha256(data).hexdigest()
    return script.read(f"stdin-{digest[:6]}", data)


def _choose_folder(job: Job) -> Path:
    """Return the folder to send: that of --chdir if it exists here, and otherwise the current one."""
    if not job.folder:
        return Path.cwd()
    if not Path(job.folder).is_dir():
        say(f"--chdir: there is no folder {shown(job.folder)} here, so the current one is sent.")
        return Path.cwd()
    folder = Path(job.folder).resolve()
    say(f"--chdir: the folder that is sent is {folder}.")
    return folder


def _finish_dry_run(job: Job, body: Json, *, as_json: bool) -> None:
    # A dry run calls no server, so it cannot tell which teams the user is in.
    if job.account:
        say(f"--account={job.account} has a meaning only if you are in a team of that name.")
    if as_json:
        terminal.print_json(body)


def _choose_team(client: Client, job: Job) -> str | None:
    """Return the team that --account names, if the user is in it."""
    if job.account and job.account not in client.get("me/")["teams"]:
        say(f"--account={job.account} has no meaning here: you are in no team of that name.")
        return None
    return job.account


def _upload_script(client: Client, batch_script: script.Script, job: Job) -> list[Input] | None:
    """Upload the script, if the job's command needs it, and return the body's `inputs` field."""
    if job.script_path is None:
        return None
    upload = client.upload(batch_script.content)
    return [{"upload": upload["id"], "path": job.script_path}]


def _print_booked_task(task: Task, job: Job, *, as_json: bool) -> None:
    if as_json:
        terminal.print_json(task)
    elif "parsable" in job.flags:
        click.echo(task["id"])
    else:
        click.echo(f"Submitted batch job {task['id']}")
