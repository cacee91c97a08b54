"""What is said to a borrower between typing a command and its being booked."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from gputide.cli import terminal
from gputide.cli.terminal import TIMES, say, when
from gputide.client import Json, Quote, _folder
from gputide.client._folder import Selection
from gputide.client._types import Offer
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.units import counted, describe_bytes, describe_duration, describe_mib

_LISTED = 20
_UNLIKELY = 0.5
_AT_ONCE = timedelta(minutes=1)


def understood(body: Mapping[str, Any]) -> str:
    phrases: dict[str, Callable[[Any], str]] = {
        "template": lambda name: f"the template {name}",
        "gpus": lambda count: f"{count} {TIMES} {body['gpu_model']}" if "gpu_model" in body else counted(count, "GPU"),
        "min_gpu_memory_mib": lambda mib: f"{describe_mib(mib)} of GPU memory",
        "gpu_share_mib": lambda mib: f"a cooperative share of {describe_mib(mib)} of it",
        "cpus": lambda count: counted(count, "CPU"),
        "memory_mib": lambda mib: f"{describe_mib(mib)} of memory",
        "all_memory": lambda _: "all of a host's memory",
        "time_seconds": lambda seconds: f"for {describe_duration(seconds)}",
        "max_time_seconds": lambda seconds: f"for at most {describe_duration(seconds)}",
        "not_before": lambda instant: f"not before {when(instant)}",
        "start_at": lambda instant: f"starting exactly {when(instant)}",
        "deadline": lambda instant: f"done by {when(instant)}",
        "standby": lambda wanted: "on standby" * wanted,
        "network": lambda wanted: "a network" if wanted else "no network",
        "grace_seconds": lambda seconds: f"{describe_duration(seconds)} of grace",
        "signal": lambda warning: f"SIG{warning['name']} {describe_duration(warning['lead_seconds'])} before a stop",
        "datasets": lambda names: f"the data in {', '.join('/data/' + name.rpartition('/')[2] for name in names)}",
        "after": lambda tasks: f"after {' and '.join(earlier['task'] for earlier in tasks)}",
        "array": lambda array: (
            counted(len(array["indices"]), "time") + f", {array['max_running']} at once" * bool(array["max_running"])
        ),
    }
    asked = filter(None, (phrase(body[name]) for name, phrase in phrases.items() if name in body))
    return f"Asking for {', '.join(asked)}{', in pieces if need be' if body.get('resumable') else ''}."


def describe(selection: Selection) -> None:
    say(f"The folder has {counted(selection.files, 'file')} ({describe_bytes(selection.size_bytes)}) to send.")
    if left_out := sorted(selection.left_out, key=lambda name: name.count("/") - name.endswith("/")):
        more = f" and {len(left_out) - _LISTED:,} more" if len(left_out) > _LISTED else ""
        say(f"Left out: {', '.join(left_out[:_LISTED])}{more}. Send any of them with --include.")
    if selection.unsendable:
        say(f"Cannot be sent: {', '.join(selection.unsendable[:_LISTED])}.")


def has_dependencies(selection: Selection, *, network: bool) -> bool:
    if (needs := _folder.requirements_of(selection)) is None:
        if others := {"pyproject.toml", "setup.py", "environment.yml", "Pipfile"}.intersection(selection.names):
            say(f"Nothing is installed: {min(others)} has no list of dependencies that gputide reads.")
        return False
    if needs.beyond_an_index and not network:
        raise InputError(
            f"{shown(needs.beyond_an_index[0])} in {needs.file_name} needs --network. Or pass --no-install."
        )
    say(f"The host installs {needs.file_name} before the start.")
    if needs.sources and not network:
        say("The indexes in [tool.uv] need --network. Without it, the host's own index is used.")
    return True


def present(quote: Quote, body: Json, *, dry_run: bool, yes: bool) -> None:
    for note in quote["notes"]:
        say(note)
    if (smaller := quote["right_size"]) and "right_size" not in body:
        say(f"{smaller['message']} Accept that with --right-size.")
    if quote["reason"] == "standby":
        say(quote["message"])
        return
    if quote["fits"]:
        say(f"Quote: {_offer(quote)}")
        say(quote["message"])
        if body.get("resumable") or len(quote["pieces"]) > 1:
            _list_pieces(quote)
        elif quote["prediction"] and (chance := quote["prediction"]["chance"]) is not None and chance < _UNLIKELY:
            say("Warning: it will probably not finish in that time.")
    for offer in quote["alternatives"]:
        say(f"{'Also possible' if quote['fits'] else 'What would fit'}: {_offer(offer)}")
    if quote["fits"]:
        if (
            not dry_run
            and (start := quote["planned_start"])
            and datetime.fromisoformat(start) > terminal.now() + _AT_ONCE
        ):
            terminal.confirm("Book it?", yes=yes, default=True)
        return
    if "after" in body and quote["runnable"] and not dry_run:  # what is in the way now may not be by then
        return
    may_wait = quote["runnable"] and ("start_at" not in body or quote["reason"] == "beyond_horizon")
    if dry_run or not may_wait:
        raise GputideError(quote["message"])
    terminal.confirm(f"{quote['message']} Queue it anyway?", yes=yes)


def _list_pieces(quote: Quote) -> None:
    if len(pieces := quote["pieces"]) > 1:
        say(f"As the plan stands it runs in {len(pieces)} pieces, of which the first is promised:")
        for piece in pieces[:_LISTED]:
            say(f"  {when(piece['start'])} to {when(piece['end'])} on {piece['host_name']}")
    is_measured = (known := quote["prediction"]) and (known["basis"] == "stated" or known["expected_seconds"])
    if is_measured and not quote["expected_end"]:
        say("Warning: the lent time in sight is not enough to finish it.")


def _offer(offer: Offer) -> str:
    likely = f", likely done {when(offer['expected_end'])}" if offer["expected_end"] else ""
    unconfined = " (no sandbox)" if offer["isolation"] == "none" else ""
    return (
        f"{offer['gpu_kind']} on {offer['host_name']}{unconfined}, {offer['host_owner']}'s machine, "
        f"starting {when(offer['planned_start'])} "
        f"(by {when(offer['promised_start'])} at the latest){likely}, reserved until {when(offer['reserved_until'])}."
    )
